#include "tests/simulator/checkpointer.h"

#include "storage/base/status.h"
#include "tests/simulator/calls.h"

namespace embank::sim {
namespace {

constexpr size_t kKeptCheckpoints = 2;

}  // namespace

Checkpointer::Checkpointer(World& world, const Model& model, absl::Duration pause)
    : world_(world), model_(model) {
  world_.StartClient("admin", [this, pause] {
    for (;; ++steps_) {
      Sleep(2 * pause * Fraction());
      is_busy_ = true;
      Step();
      is_busy_ = false;
    }
  });
}

void Checkpointer::AwaitStep() const {
  for (const uint64_t step = steps_; is_busy_ && steps_ == step;) Sleep(absl::Milliseconds(50));
}

void Checkpointer::Step() {
  if (checkpoints_.size() > kKeptCheckpoints) return DeleteOldest();
  if (checkpoints_.empty() || Chance(0.5)) return Create();
  if (Chance(0.3)) return Verify(OneOf(checkpoints_));
  const std::string into = absl::StrCat("copy", ++names_);
  // The second restore replaces a generation.
  for (int count = Between(1, 2); count > 0; --count) RestoreAndCheck(OneOf(checkpoints_), into);
  DropNamespace(world_, into);
  Trace("dropped " + into);
}

void Checkpointer::Create() {
  Checkpoint checkpoint{absl::StrCat("checkpoint", ++names_), {.least = model_.acknowledged()}};
  CreateCheckpoint(world_, kTrained, checkpoint.name);
  checkpoint.bounds.most = model_.begun();
  Trace("created " + checkpoint.name);
  checkpoints_.push_back(std::move(checkpoint));
}

void Checkpointer::DeleteOldest() {
  v1::CheckpointRequest request;
  request.set_namespace_(kTrained);
  request.set_name(checkpoints_.front().name);
  checkpoints_.pop_front();
  world_.Require<bool>(
      "deleting " + request.name(), kSlowCall, [request](Server& server) -> absl::StatusOr<bool> {
        const absl::Status deleted = server.checkpoints.Delete(server.store(), request).status();
        // An earlier attempt may have deleted it.
        if (!absl::IsNotFound(deleted)) RETURN_IF_ERROR(deleted);
        return true;
      });
  Trace("deleted " + request.name());
}

void Checkpointer::Verify(const Checkpoint& checkpoint) {
  world_.Require("verifying " + checkpoint.name, kSlowCall, VerifyCall(checkpoint.name));
  Trace("verified " + checkpoint.name);
}

void Checkpointer::RestoreAndCheck(const Checkpoint& checkpoint, const std::string& into) {
  const auto shards = Chance(0.5) ? std::optional(Between(1, 3)) : std::nullopt;
  const std::string what = absl::StrCat("restoring ", checkpoint.name, " into ", into);
  world_.Require(what, kSlowCall, RestoreCall(checkpoint.name, into, shards));
  const std::vector<float> rows =
      world_.Require("reading " + into, kQuickCall, LookupCall(into, AllIds()));
  model_.CheckCheckpoint(what, rows, checkpoint.bounds);
  ++checked_restores_;
  Trace(absl::StrCat("restored ", checkpoint.name, " into ", into));
}

}  // namespace embank::sim
