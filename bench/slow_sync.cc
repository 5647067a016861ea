// Preloaded into a server, this makes each of its syncs take 2 ms longer, as on a cloud's disk.

#include <sys/syscall.h>
#include <unistd.h>

namespace {

int SlowSync(long call, int fd) {
  constexpr useconds_t kDelay = 2000;
  usleep(kDelay);
  return static_cast<int>(syscall(call, fd));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int fsync(int fd) { return SlowSync(SYS_fsync, fd); }
int fdatasync(int fd) { return SlowSync(SYS_fdatasync, fd); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
