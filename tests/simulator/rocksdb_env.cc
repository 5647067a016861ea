#include "tests/simulator/rocksdb_env.h"

#include <pthread.h>
#include <rocksdb/env.h>

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/str_format.h"
#include "storage/base/clock.h"
#include "storage/rocksdb/db_env.h"
#include "storage/rocksdb/db_options.h"
#include "tests/simulator/chance.h"
#include "tests/simulator/scheduler.h"

namespace embank::sim {
namespace {

class SimulatedEnv final : public rocksdb::EnvWrapper {
 public:
  SimulatedEnv() : EnvWrapper(DbEnv()) { file_system_ = target()->GetFileSystem(); }

  // Runs the jobs that the caller's process has queued, and returns whether there were any.
  bool RunQueuedJobs() {
    std::vector<uint64_t> own;
    for (const auto& [number, job] : jobs_) {
      if (job.process == &Scheduler::Get().process()) own.push_back(number);
    }
    for (const uint64_t number : own) RunJob(number);
    return !own.empty();
  }

  void Schedule(void (*function)(void*), void* argument, Priority priority, void* tag,
                void (*cancel)(void*)) override {
    Scheduler& scheduler = Scheduler::Get();
    jobs_[++last_job_] = {&scheduler.process(), function, argument, priority, tag, cancel};
    scheduler.SpawnIn(scheduler.process(), Between(absl::Microseconds(100), absl::Seconds(1)),
                      [this, number = last_job_] { RunJob(number); });
  }

  int UnSchedule(void* tag, Priority priority) override {
    return static_cast<int>(std::erase_if(jobs_, [&](const auto& item) {
      const Job& job = item.second;
      if (job.tag != tag || job.priority != priority) return false;
      if (job.cancel != nullptr) job.cancel(job.argument);
      return true;
    }));
  }

  void SetBackgroundThreads(int /*count*/, Priority /*priority*/) override {}
  void IncBackgroundThreadsIfNeeded(int /*count*/, Priority /*priority*/) override {}

  uint64_t NowMicros() override { return absl::ToUnixMicros(Now()); }
  uint64_t NowNanos() override { return absl::ToUnixNanos(Now()); }
  rocksdb::Status GetCurrentTime(int64_t* seconds) override {
    *seconds = absl::ToUnixSeconds(Now());
    return rocksdb::Status::OK();
  }
  // RocksDB sleeps only before it tries a job again, and each job is delayed anyway.
  void SleepForMicroseconds(int /*micros*/) override {}

  rocksdb::Status GetHostName(char* name, uint64_t size) override {
    absl::SNPrintF(name, size, "%s", Scheduler::Get().process().host.name);
    return rocksdb::Status::OK();
  }
  std::string GenerateUniqueId() override { return absl::StrFormat("%016x", RandomBits()); }

 private:
  struct Job {
    Process* process = nullptr;
    void (*function)(void*) = nullptr;
    void* argument = nullptr;
    Priority priority = LOW;
    void* tag = nullptr;
    void (*cancel)(void*) = nullptr;
  };

  // RocksDB's own mutexes are real, so no other simulated thread may run inside a job.
  void RunJob(uint64_t number) {
    if (const auto job = jobs_.extract(number))
      Scheduler::Get().WithoutPreemption([&] { job.mapped().function(job.mapped().argument); });
  }

  std::map<uint64_t, Job> jobs_;
  uint64_t last_job_ = 0;
};

// Null on every thread but the scheduler's, such as that of RocksDB's timer, which only flushes
// logs.
thread_local SimulatedEnv* env = nullptr;

}  // namespace

void SimulateRocksDb() { UseDbEnv(env = new SimulatedEnv); }

}  // namespace embank::sim

// RocksDB has no hook for the next two, so this program replaces the functions that it calls.

// A thread that waits inside RocksDB waits for a background job, and has to run that job itself.
// Callers of this function allow for being woken early.
// NOLINTNEXTLINE(readability-*)
extern "C" int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  if (embank::sim::env != nullptr) {
    pthread_mutex_unlock(mutex);
    const bool has_run_jobs = embank::sim::env->RunQueuedJobs();
    pthread_mutex_lock(mutex);
    if (has_run_jobs) return 0;
  }
  const timespec soon = absl::ToTimespec(absl::Now() + absl::Milliseconds(10));
  pthread_cond_timedwait(condition, mutex, &soon);
  return 0;
}

namespace rocksdb {

// A session's id becomes part of the names under which table files are stored.
class DBImpl {
 public:
  static std::string GenerateDbSessionId(Env* env);
};

std::string DBImpl::GenerateDbSessionId(Env* /*env*/) {
  return absl::StrFormat("0000%016X", embank::RandomBits());
}

}  // namespace rocksdb
