// A simulated machine, and the real server code that runs on it.

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "src/checkpoint/checkpoints.h"
#include "src/cluster/node.h"
#include "src/monitoring/deployment.h"
#include "tests/simulator/disk.h"
#include "tests/simulator/network.h"

namespace embank::sim {

class World;

// What `embank serve` has below its gRPC service.
struct Server {
  Store& store() const { return node ? node->store() : *single_store; }

  std::unique_ptr<Storage> single_storage;
  std::unique_ptr<Store> single_store;
  std::unique_ptr<Node> node;  // In a cluster it stands for the two above.
  std::unique_ptr<Deployment> deployment;
  Checkpoints checkpoints;
  bool is_serving = false;
  bool is_stopping = false;
  int calls = 0;  // Those that are running.
};

class Machine {
 public:
  Machine(World& world, const std::string& name, int disks);

  const std::string& name() const { return host_.name; }
  Host& host() { return host_; }
  const std::vector<std::shared_ptr<Disk>>& disks() const { return disks_; }
  // A real folder. Each process has its own, since RocksDB never releases a crashed one's locks.
  std::string work_folder() const;
  // Null unless a server is running and has started.
  Server* server() const {
    return host_.process != nullptr && server_->is_serving ? server_ : nullptr;
  }

  // Starts the server, and again whenever it exits by itself, as a service manager would.
  void Start();
  // After these three the server stays down until Start. Stop returns at once, as SIGTERM does.
  void Stop();
  void Crash();
  void LosePower();

  // Has the server's code answer a call. As with Network::Call, `handle` owns all that it touches.
  template <typename T>
  absl::StatusOr<T> Call(const CallOptions& options,
                         const std::function<absl::StatusOr<T>(Server&)>& handle) {
    return network_.Call<T>(host_, options, [this, handle]() -> absl::StatusOr<T> {
      Server* const running = server();
      if (running == nullptr) return absl::UnavailableError(name() + " is starting or stopping");
      ++running->calls;
      const absl::Cleanup done = [running] { --running->calls; };
      return handle(*running);
    });
  }

 private:
  void Launch();
  absl::Status Open(Server& server);
  void Serve(Server& server);

  World& world_;
  Network& network_;
  Host host_;
  std::vector<std::shared_ptr<Disk>> disks_;
  Server* server_ = nullptr;  // That of the last process. A crash leaves it in memory.
  uint32_t boot_;
  int launches_ = 0;
  bool should_run_ = false;
};

}  // namespace embank::sim
