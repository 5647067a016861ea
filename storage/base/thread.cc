#include "storage/base/thread.h"

#include <algorithm>
#include <thread>

#include "storage/base/mutex.h"
#include "storage/base/simulation.h"

namespace embank {

size_t CoreCount() {
  // A simulation has to run the same on every machine.
  constexpr size_t kSimulatedCores = 4;
  static const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  return Simulation::active ? kSimulatedCores : cores;
}

std::shared_ptr<void> Thread::Start(std::function<void()> body) {
  if (!Simulation::active) return std::make_shared<std::jthread>(std::move(body));
  const auto ended = std::make_shared<Notification>();
  Simulation::active->Spawn([ended, body = std::move(body)]() mutable {
    std::exchange(body, nullptr)();
    ended->Notify();
  });
  return {ended.get(), [ended](void*) { ended->WaitForNotification(); }};
}

}  // namespace embank
