// Runs the threads of all simulated processes on one real thread, in virtual time.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <queue>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "storage/base/simulation.h"

namespace embank::sim {

class Fiber;
struct Process;
struct SimulatedThread;

// A machine's clocks, as functions of the simulation's true time.
class Clock {
 public:
  absl::Duration UptimeAt(absl::Duration true_time) const {
    return uptime_ + (true_time - since_) * rate_;
  }
  absl::Time TimeOfDayAt(absl::Duration true_time) const { return booted_ + UptimeAt(true_time); }
  double rate() const { return rate_; }

  // From `true_time` on, the clocks run at `rate`, and the time of day is later by `step`.
  void Adjust(absl::Duration true_time, double rate, absl::Duration step) {
    uptime_ = UptimeAt(true_time);
    since_ = true_time;
    rate_ = rate;
    booted_ += step;
  }

 private:
  absl::Time booted_ = absl::FromUnixSeconds(1'800'000'000);
  absl::Duration since_;
  absl::Duration uptime_ = absl::Minutes(1);
  double rate_ = 1;
};

// A machine, which runs at most one process at a time.
struct Host {
  std::string name;
  Clock clock;
  Process* process = nullptr;  // Null while none is running.
  bool has_power = true;       // Without power, it does not even refuse connections.
};

// A process stays in memory after its death, as does all that its threads have allocated.
struct Process {
  Host& host;
  bool alive = true;
  bool paused = false;
  std::vector<SimulatedThread*> held;  // The threads that became due during the pause.
};

// A thread runs until it waits, or until it is preempted as it takes a lock. Time passes only while
// no thread can run. There is one scheduler in a real process, and it runs once.
class Scheduler final : public Simulation {
 public:
  struct Preemption {
    double brief = 0;  // The chance at each lock of giving way for some microseconds.
    double stall = 0;  // The same for standing still for up to seconds.
  };

  // Becomes the active Simulation. Each line of the trace is written to `trace_fd` at once.
  Scheduler(uint64_t seed, int trace_fd);
  static Scheduler& Get() { return *static_cast<Scheduler*>(Simulation::active); }

  // Runs `main` as a process on a host of its own, and returns when `main` does.
  void Run(std::function<void()> main);

  // Ends the real process with status 1, after a last line in the trace.
  [[noreturn]] void Fail(absl::string_view message);

  // The same, after a line for each place at which threads of the living processes are waiting.
  [[noreturn]] void FailWithStacks(absl::string_view message);

  absl::Duration true_time() const { return absl::Nanoseconds(now_); }
  uint64_t switches() const { return switches_; }
  // That of the calling thread.
  Process& process() const;

  // Starts a process on a host that has none.
  void Start(Host& host, std::function<void()> main);
  // Starts a thread in any process.
  void SpawnIn(Process& process, absl::Duration delay, std::function<void()> body);
  // None of its threads ever runs again, so a thread that kills its own process does not return.
  void Kill(Process& process);
  // As SIGSTOP and SIGCONT do.
  void SetPaused(Process& process, bool paused);

  void set_preemption(Preemption preemption) { preemption_ = preemption; }
  // Calls `work`, which must not wait, with no other thread running meanwhile.
  void WithoutPreemption(const std::function<void()>& work);

  absl::Time Now() override;
  absl::Duration Uptime() override;
  void Sleep(absl::Duration time) override;
  uint64_t RandomBits() override { return random_(); }
  void Log(absl::string_view message) override;
  void Spawn(std::function<void()> body) override;
  void Lock(const void* mutex, bool shared) override;
  bool TryLock(const void* mutex) override;
  void Unlock(const void* mutex) override;
  bool Await(const void* mutex, const absl::Condition& condition, absl::Duration timeout) override;

 private:
  // It is void if the thread has been woken since, which gives the thread another ticket.
  struct Wakeup {
    int64_t time = 0;
    uint64_t order = 0;
    SimulatedThread* thread = nullptr;
    uint64_t ticket = 0;

    bool operator>(const Wakeup& other) const {
      return std::pair(time, order) > std::pair(other.time, other.order);
    }
  };

  // Only mutexes that are held or waited for have one.
  struct MutexState {
    bool has_writer = false;
    int readers = 0;
    int waiting_writers = 0;  // New readers queue behind them, as with Abseil's mutex.
    std::vector<SimulatedThread*> blocked;
    std::vector<std::pair<SimulatedThread*, const absl::Condition*>> awaiting;
  };

  // The thread runs after that much true time, and a few microseconds more.
  void Wake(SimulatedThread& thread, absl::Duration delay);
  void Suspend();
  void LogOwnStack();
  void LogAllStacks();
  void Preempt();
  void Acquire(const void* mutex, bool shared);

  const int trace_fd_;
  std::mt19937_64 random_;
  Preemption preemption_;
  int64_t now_ = 0;  // In nanoseconds.
  uint64_t wakeups_ = 0;
  uint64_t switches_ = 0;
  bool may_switch_ = true;
  std::string failure_;  // Once it is set, threads only log their stacks.
  std::set<std::string> logged_stacks_;
  Host main_host_{"simulator"};
  std::deque<Process> processes_;
  SimulatedThread* running_ = nullptr;
  std::vector<SimulatedThread*> threads_;
  std::vector<SimulatedThread*> idle_;  // Their stacks are used again.
  std::priority_queue<Wakeup, std::vector<Wakeup>, std::greater<>> due_;
  absl::flat_hash_map<const void*, MutexState> mutexes_;
};

// Adds a line to the trace.
void Trace(absl::string_view message);
[[noreturn]] void Fail(absl::string_view message);
// The true time since the simulation began.
absl::Duration TrueTime();

}  // namespace embank::sim
