// A client that keeps copies of tables with the real Follower, and checks them.

#pragma once

#include <string>

#include "tests/simulator/model.h"
#include "tests/simulator/world.h"

namespace embank::sim {

// It follows the job, whose rows the model knows. It also follows a namespace in which it trains
// with steps at random, evicts and rolls back. Now and then a follower dies in mid-pass.
class Serving {
 public:
  // Starts the client, which rests for about `pause` between its steps.
  Serving(World& world, const Model& model, absl::Duration pause);

  uint64_t checked_copies() const { return checked_copies_; }

  // Waits until the step that is under way has ended.
  void AwaitStep() const;

 private:
  void CheckCopyOfJob();
  void Edit();
  void CheckCopyOfEdits();
  // Returns when one pass has brought all tables up to date.
  void Follow(const std::string& source, const std::string& target);

  World& world_;
  const Model& model_;
  bool has_checkpoint_ = false;
  bool is_busy_ = false;
  uint64_t steps_ = 0;
  uint64_t checked_copies_ = 0;
};

}  // namespace embank::sim
