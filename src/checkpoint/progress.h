// Tells the caller of a long call on a checkpoint how many shards are done.

#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "embank/stored/catalog.pb.h"

namespace embank {

// Not thread-safe. The methods that return a bool tell whether the caller is still connected.
class ShardProgress {
 public:
  using Reporter = absl::FunctionRef<bool(const v1::CheckpointProgress&)>;

  ShardProgress(Reporter report, size_t shards) : report_(report) {
    message_.set_shards(static_cast<int>(shards));
  }

  bool Begin(bool wants_files = false) {
    v1::CheckpointProgress first = message_;
    first.set_wants_files(wants_files);
    return report_(first);
  }

  bool Repeat() { return report_(message_); }

  void Advance() {
    message_.set_shards_done(message_.shards_done() + 1);
    report_(message_);
  }

  absl::Status Succeed(const stored::CheckpointRecord& checkpoint, uint64_t generation = 0) {
    message_.set_shards_done(message_.shards());
    *message_.mutable_checkpoint() = checkpoint.info();
    message_.set_generation(generation);
    report_(message_);
    return absl::OkStatus();
  }

 private:
  Reporter report_;
  v1::CheckpointProgress message_;
};

}  // namespace embank
