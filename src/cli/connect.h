#pragma once

#include "src/cli/commands.h"
#include "src/client/client.h"

namespace embank::cli {

inline Client Connect(const Common& common) {
  return Client::Connect(common.server, {.namespace_name = common.namespace_name,
                                         .timeout = absl::Seconds(common.timeout_seconds),
                                         .credentials = common.credentials});
}

}  // namespace embank::cli
