#include "storage/base/thread.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "storage/base/container.h"
#include "storage/base/mutex.h"
#include "storage/base/simulation.h"

namespace embank {

size_t CoreCount() {
  // A simulation has to run the same on every machine.
  constexpr size_t kSimulatedCores = 4;
  static const size_t cores = [] {
    // The main thread's affinity, since the executor binds some of its own to one core.
    cpu_set_t allowed;
    const size_t count = sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : std::max(1U, std::thread::hardware_concurrency());
    return std::min<size_t>(count, ContainerLimits::Read().cores.value_or(count));
  }();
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
