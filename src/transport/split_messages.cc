#include "src/transport/split_messages.h"

#include "embank/v1/embank.pb.h"

namespace embank::lane {

using Arrays = std::vector<std::string*>;

SplitMessage SplitMessageOf(v1::LookupRequest& request) {
  return {request, [&request] {
            Arrays arrays;
            for (auto& feature : *request.mutable_features())
              arrays.push_back(feature.mutable_ids());
            return arrays;
          }};
}

SplitMessage SplitMessageOf(v1::LookupResponse& response) {
  return {response, [&rows = *response.mutable_rows()] {
            return Arrays(rows.pointer_begin(), rows.pointer_end());
          }};
}

SplitMessage SplitMessageOf(v1::UpdateRequest& request) {
  return {request, [&request] {
            Arrays arrays;
            for (auto& feature : *request.mutable_features())
              arrays.insert(arrays.end(), {feature.mutable_ids(), feature.mutable_gradients()});
            return arrays;
          }};
}

SplitMessage SplitMessageOf(v1::UpdateResponse& response) {
  return SplitMessageWithoutArrays(response);
}

}  // namespace embank::lane
