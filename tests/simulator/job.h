// A training job: workers that update the rows, and readers that check them against the model.

#pragma once

#include <deque>

#include "tests/simulator/model.h"
#include "tests/simulator/world.h"

namespace embank::sim {

class UpdateSender;

class Job {
 public:
  // Creates the tables, and starts the clients. Each rests for about `pause` between its calls.
  Job(World& world, absl::Duration pause);

  const Model& model() const { return model_; }
  uint64_t checked_lookups() const { return checked_lookups_; }

  // Has a worker die during its next update, a replica with its partner, and others take their
  // place. False: the model has no columns left for those.
  bool KillWorkerInMidCall();

  // Waits until each worker has had an update acknowledged.
  void AwaitUpdates() const;
  // Waits until this machine's server answers a lookup of all rows, and checks those.
  void CheckAllRows(Machine& machine);

  // Waits until the last update of each dead worker is in the rows whole or not at all.
  void AwaitWholeUpdates();

 private:
  struct Worker {
    Host* host = nullptr;
    int column = 0;
    Worker* partner = nullptr;  // The other replica, if it is one.
    bool is_doomed = false;
  };

  Worker& StartWorker();
  void StartReplicas();
  void Train(Worker& worker);
  // Checks that a lookup has all the updates that the sender has made, acknowledged or not.
  void CheckOwnUpdates(UpdateSender& sender, int column);
  // Looks up the shard of `id` while the column's update of that number is on its way.
  void CheckIncluded(const v1::Writer& writer, int column, int number, int64_t id);
  void Read();
  // Returns whether the server has answered.
  bool CheckRows(Machine& machine, const std::vector<int64_t>& ids);

  World& world_;
  const absl::Duration pause_;
  Model model_;
  std::deque<Worker> workers_;
  std::vector<int> dead_columns_;
  uint64_t checked_lookups_ = 0;
};

}  // namespace embank::sim
