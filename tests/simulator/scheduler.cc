#include "tests/simulator/scheduler.h"

#include <unistd.h>

#include <execinfo.h>
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "absl/debugging/symbolize.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "tests/simulator/chance.h"
#include "tests/simulator/fiber.h"

namespace embank::sim {
namespace {

constexpr uint64_t kLongestWakingNs = 20'000;

}  // namespace

struct SimulatedThread {
  Fiber* fiber = nullptr;
  Process* process = nullptr;
  std::function<void()> body;
  uint64_t ticket = 0;
};

Scheduler::Scheduler(uint64_t seed, int trace_fd) : trace_fd_(trace_fd), random_(seed) {
  Simulation::active = this;
}

void Scheduler::Run(std::function<void()> main) {
  bool done = false;
  Start(main_host_, [&] {
    main();
    done = true;
  });
  while (!done) {
    if (due_.empty()) failure_ = "every thread waits for another";
    if (!failure_.empty()) LogAllStacks();
    const Wakeup next = due_.top();
    due_.pop();
    SimulatedThread& thread = *next.thread;
    if (next.ticket != thread.ticket || !thread.process->alive) continue;
    now_ = next.time;
    ++thread.ticket;
    if (thread.process->paused) {
      thread.process->held.push_back(&thread);
      continue;
    }
    ++switches_;
    running_ = &thread;
    thread.fiber->Resume();
  }
}

void Scheduler::Fail(absl::string_view message) {
  Log(absl::StrFormat("FAILED: %s", message));
  _exit(1);
}

Process& Scheduler::process() const { return *running_->process; }

void Scheduler::Start(Host& host, std::function<void()> main) {
  host.process = &processes_.emplace_back(Process{host});
  SpawnIn(*host.process, absl::ZeroDuration(), std::move(main));
}

void Scheduler::SpawnIn(Process& process, absl::Duration delay, std::function<void()> body) {
  if (!process.alive) return;
  if (idle_.empty()) {
    SimulatedThread* made = idle_.emplace_back(new SimulatedThread);
    threads_.push_back(made);
    made->fiber = new Fiber([this, made] {
      while (true) {
        std::exchange(made->body, nullptr)();
        idle_.push_back(made);
        Suspend();
      }
    });
  }
  SimulatedThread& thread = *idle_.back();
  idle_.pop_back();
  thread.process = &process;
  thread.body = std::move(body);
  Wake(thread, delay);
}

void Scheduler::Spawn(std::function<void()> body) {
  SpawnIn(process(), absl::ZeroDuration(), std::move(body));
}

void Scheduler::Kill(Process& process) {
  process.alive = false;
  process.host.process = nullptr;
  if (running_->process == &process) Suspend();
}

void Scheduler::SetPaused(Process& process, bool paused) {
  process.paused = paused;
  if (paused) return;
  for (SimulatedThread* thread : std::exchange(process.held, {}))
    Wake(*thread, absl::ZeroDuration());
}

void Scheduler::WithoutPreemption(const std::function<void()>& work) {
  const bool before = std::exchange(may_switch_, false);
  work();
  may_switch_ = before;
}

void Scheduler::Wake(SimulatedThread& thread, absl::Duration delay) {
  const auto waking = static_cast<int64_t>(random_() % kLongestWakingNs);
  due_.push({now_ + absl::ToInt64Nanoseconds(delay) + waking, ++wakeups_, &thread, thread.ticket});
}

void Scheduler::Suspend() {
  if (!may_switch_) Fail("a thread waits where no other may run");
  running_->fiber->Suspend();
  if (failure_.empty()) return;
  LogOwnStack();
  running_->fiber->Suspend();
}

void Scheduler::FailWithStacks(absl::string_view message) {
  failure_ = std::string(message);
  while (true) running_->fiber->Suspend();
}

void Scheduler::LogAllStacks() {
  for (SimulatedThread* thread : threads_) {
    running_ = thread;
    if (thread->process->alive) thread->fiber->Resume();
  }
  running_ = threads_.front();
  Fail(failure_);
}

void Scheduler::LogOwnStack() {
  std::array<void*, 64> frames{};
  std::vector<std::string> functions;
  for (void* frame : std::span(frames.data(), backtrace(frames.data(), frames.size()))) {
    std::array<char, 256> buffer{};
    if (!absl::Symbolize(frame, buffer.data(), buffer.size())) continue;
    absl::string_view name = buffer.data();
    if (absl::ConsumePrefix(&name, "embank::") && !absl::StartsWith(name, "sim::Scheduler") &&
        !absl::StartsWith(name, "sim::Fiber"))
      functions.push_back(absl::StrReplaceAll(name, {{"(anonymous namespace)::", ""}, {"()", ""}}));
  }
  const std::string stack = absl::StrJoin(functions, " < ");
  if (!stack.empty() && logged_stacks_.insert(process().host.name + stack).second)
    Log("waits in " + stack);
}

absl::Time Scheduler::Now() { return process().host.clock.TimeOfDayAt(true_time()); }

absl::Duration Scheduler::Uptime() { return process().host.clock.UptimeAt(true_time()); }

void Scheduler::Sleep(absl::Duration time) {
  if (time != absl::InfiniteDuration())
    Wake(*running_, std::max(time, absl::ZeroDuration()) / process().host.clock.rate());
  Suspend();
}

void Scheduler::Log(absl::string_view message) {
  const std::string line = absl::StrFormat("%11.6f %-9s %s\n", absl::ToDoubleSeconds(true_time()),
                                           process().host.name, message);
  if (write(trace_fd_, line.data(), line.size()) < 0) _exit(2);
}

void Scheduler::Preempt() {
  if (!may_switch_) return;
  const double draw = Fraction();
  if (draw < preemption_.stall) {
    Sleep(Between(absl::Milliseconds(1), absl::Seconds(4)));
  } else if (draw < preemption_.brief) {
    Sleep(Between(absl::Microseconds(1), absl::Microseconds(500)));
  }
}

void Scheduler::Lock(const void* mutex, bool shared) {
  Preempt();
  Acquire(mutex, shared);
}

void Scheduler::Acquire(const void* mutex, bool shared) {
  for (bool has_waited = false;; has_waited = true) {
    MutexState& state = mutexes_[mutex];
    if (has_waited && !shared) --state.waiting_writers;
    const bool is_free = !state.has_writer &&
                         (shared ? has_waited || state.waiting_writers == 0 : state.readers == 0);
    if (is_free) {
      state.has_writer = !shared;
      state.readers += shared ? 1 : 0;
      return;
    }
    if (!shared) ++state.waiting_writers;
    state.blocked.push_back(running_);
    Suspend();
  }
}

bool Scheduler::TryLock(const void* mutex) {
  Preempt();
  MutexState& state = mutexes_[mutex];
  if (state.has_writer || state.readers > 0) return false;
  return state.has_writer = true;
}

void Scheduler::Unlock(const void* mutex) {
  const auto found = mutexes_.find(mutex);
  MutexState& state = found->second;
  if (std::exchange(state.has_writer, false)) {
    std::erase_if(state.awaiting, [&](const auto& waiter) {
      if (!waiter.second->Eval()) return false;
      Wake(*waiter.first, absl::ZeroDuration());
      return true;
    });
  } else if (--state.readers > 0) {
    return;
  }
  for (SimulatedThread* thread : state.blocked) Wake(*thread, absl::ZeroDuration());
  state.blocked.clear();
  if (state.awaiting.empty() && state.waiting_writers == 0) mutexes_.erase(found);
}

bool Scheduler::Await(const void* mutex, const absl::Condition& condition, absl::Duration timeout) {
  const absl::Duration deadline = Uptime() + timeout;
  const bool shared = !mutexes_[mutex].has_writer;
  // Even a wait of no time lets the others run, or a loop of such waits would stop the clock.
  for (bool has_waited = false; !condition.Eval(); has_waited = true) {
    if (has_waited && Uptime() >= deadline) return false;
    Unlock(mutex);
    mutexes_[mutex].awaiting.emplace_back(running_, &condition);
    Sleep(deadline - Uptime());
    std::erase_if(mutexes_[mutex].awaiting,
                  [&](const auto& waiter) { return waiter.first == running_; });
    Acquire(mutex, shared);
  }
  return true;
}

void Trace(absl::string_view message) { Scheduler::Get().Log(message); }

void Fail(absl::string_view message) { Scheduler::Get().Fail(message); }

absl::Duration TrueTime() { return Scheduler::Get().true_time(); }

}  // namespace embank::sim
