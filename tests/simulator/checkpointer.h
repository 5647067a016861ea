// A client that takes checkpoints of the job, restores them and checks what comes back.

#pragma once

#include <deque>
#include <string>

#include "tests/simulator/model.h"
#include "tests/simulator/world.h"

namespace embank::sim {

// It restores into namespaces of its own, onto any number of shards, and drops them again.
class Checkpointer {
 public:
  // Starts the client, which rests for about `pause` between its steps.
  Checkpointer(World& world, const Model& model, absl::Duration pause);

  uint64_t checked_restores() const { return checked_restores_; }

  // Waits until the step that is under way has ended.
  void AwaitStep() const;

 private:
  struct Checkpoint {
    std::string name;
    Model::Bounds bounds;
  };

  void Step();
  void Create();
  void DeleteOldest();
  void Verify(const Checkpoint& checkpoint);
  void RestoreAndCheck(const Checkpoint& checkpoint, const std::string& into);

  World& world_;
  const Model& model_;
  std::deque<Checkpoint> checkpoints_;
  // No name is used twice, so that a request which arrives late cannot undo a later one.
  int names_ = 0;
  bool is_busy_ = false;
  uint64_t steps_ = 0;
  uint64_t checked_restores_ = 0;
};

}  // namespace embank::sim
