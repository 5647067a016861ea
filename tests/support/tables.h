#pragma once

#include <google/protobuf/text_format.h>

#include <stdexcept>
#include <string>

#include "embank/v1/table.pb.h"

namespace embank {

// A definition from protobuf's text format.
inline v1::TableDefinition Definition(const std::string& text) {
  v1::TableDefinition definition;
  if (!google::protobuf::TextFormat::ParseFromString(text, &definition)) {
    throw std::invalid_argument(text);
  }
  return definition;
}

// Each gradient of -1 adds exactly 1 to a weight, so a row counts its updates.
inline v1::TableDefinition Counter(const std::string& name, int dim) {
  v1::TableDefinition definition =
      Definition("optimizer { learning_rate: 1 } initializer { constant: 0 }");
  definition.set_name(name);
  definition.set_dim(dim);
  return definition;
}

}  // namespace embank
