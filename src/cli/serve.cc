// `embank serve`: the server as a process.

#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>

#include "absl/strings/str_format.h"
#include "src/cli/allocator.h"
#include "src/cli/commands.h"
#include "src/store/memory_plan.h"
#include "storage/base/container.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

// RocksDB keeps every table file open.
void RaiseFileLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Beyond its container's limit the server would be killed.
uint64_t FitIntoContainer(uint64_t memory_bytes) {
  const std::optional<uint64_t> limit = ContainerLimits::Read().memory_bytes;
  if (!limit) return memory_bytes;
  const uint64_t most = std::max(MemoryPlan::TotalWithin(*limit), kLeastMemoryBytes);
  if (memory_bytes <= most) return memory_bytes;
  LogWarning(absl::StrFormat("--memory is lowered from %s to %s, since the container has %s",
                             HumanBytes(memory_bytes), HumanBytes(most), HumanBytes(*limit)));
  return most;
}

// Waits a moment, and tells whether a signal or the end of the input has come.
bool AwaitStop(int signals, bool stop_on_eof) {
  constexpr int kMomentMs = 10;
  std::array<pollfd, 2> watched = {{{signals, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}};
  std::array<char, 256> ignored{};
  return poll(watched.data(), stop_on_eof ? 2 : 1, kMomentMs) > 0 &&
         (watched[0].revents != 0 || read(STDIN_FILENO, ignored.data(), ignored.size()) <= 0);
}

}  // namespace

absl::Status Serve(const ServeFlags& flags) {
  ServerOptions options = flags.server;
  const bool stop_on_eof = flags.stop_on_eof;
  if (flags.json_logs) LogAsJson();
  // Blocked before any thread starts, so that only the descriptor receives them.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  const int signals = signalfd(-1, &stops, SFD_CLOEXEC);
  if (signals < 0 || std::signal(SIGPIPE, SIG_IGN) == SIG_ERR) {
    return absl::InternalError("cannot set up the handling of signals");
  }
  RaiseFileLimit();
  options.memory_bytes = FitIntoContainer(options.memory_bytes);

  options.node.interrupted = [&] { return AwaitStop(signals, stop_on_eof); };
  absl::StatusOr<std::unique_ptr<Server>> started = Server::Start(options);
  if (absl::IsCancelled(started.status())) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto server, std::move(started));
  std::cout << absl::StrFormat("serving on %s, metrics on http://%s/metrics\n", server->address(),
                               server->metrics_address())
            << std::flush;
  while (!AwaitStop(signals, stop_on_eof)) TrimAllocator(options.memory_bytes);
  return server->Stop();
}

}  // namespace embank::cli
