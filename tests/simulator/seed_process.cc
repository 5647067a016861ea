#include "tests/simulator/seed_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/debugging/failure_signal_handler.h"
#include "absl/debugging/symbolize.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "tests/simulator/rocksdb_env.h"

namespace embank::sim {
namespace {

// Of the processor's time. A seed takes seconds, unless a thread spins without ever waiting.
constexpr rlim_t kLongestSeedSeconds = 300;

void Check(bool succeeded, const char* action) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), action);
}

}  // namespace

SeedProcess::SeedProcess(uint64_t seed, const std::function<Tally()>& simulate)
    : seed_(seed),
      tally_(static_cast<Tally*>(mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE,
                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  Check(tally_ != MAP_FAILED, "mmap");
  Check(mkdtemp(folder_.data()) != nullptr, "making a folder in /dev/shm");
  pid_ = fork();
  Check(pid_ >= 0, "fork");
  if (pid_ == 0) Simulate(simulate);
}

SeedProcess::~SeedProcess() {
  munmap(tally_, sizeof(Tally));
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void SeedProcess::Simulate(const std::function<Tally()>& simulate) const {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Each server that starts would otherwise clear a huge page for its few rows.
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  const rlimit time = {kLongestSeedSeconds, kLongestSeedSeconds};
  setrlimit(RLIMIT_CPU, &time);
  // The files of crashed servers stay open.
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  // With relative paths, the folder's random name gets into no trace.
  Check(chdir(folder_.c_str()) == 0, "chdir");
  const int trace = open("trace", O_WRONLY | O_CREAT | O_APPEND, 0600);
  Check(trace >= 0 && dup2(trace, STDERR_FILENO) >= 0, "opening the trace");
  absl::InitializeSymbolizer(nullptr);
  absl::InstallFailureSignalHandler({});
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  Scheduler scheduler(seed_, trace);
  SimulateRocksDb();
  scheduler.Run([&] {
    *tally_ = simulate();
    // Any difference between two runs would all but surely show in these numbers.
    Trace(absl::StrFormat("passed, after %d switches of threads; the next draw is %016x",
                          scheduler.switches(), RandomBits()));
  });
  _exit(0);
}

std::string SeedProcess::ReadTrace() const {
  std::ostringstream text;
  text << std::ifstream(folder_ + "/trace").rdbuf();
  return text.str();
}

}  // namespace embank::sim
