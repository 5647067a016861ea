// Keeps connections from taking the descriptors and the memory that the store needs.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/time/time.h"

namespace embank {

// At the limit, a new connection takes the place of the one that has been idle for longest, if that
// is some seconds. Clients connect again when they need to. Not thread-safe.
class ConnectionLimit {
 public:
  explicit ConnectionLimit(size_t most_connections);

  // Whether a socket that has just been accepted may stay. Whoever gets it closes it unannounced.
  bool Admit(int fd);

 private:
  // Forgets the sockets that were closed, and lists the idle ones.
  void Survey();
  bool EndIdleConnection();

  const size_t most_connections_;
  // The system gives out the lowest free number, so the descriptors from this one on stay free for
  // files however the lower ones are used.
  int first_reserved_fd_ = 0;
  int reserved_fds_ = 0;
  std::map<int, uint64_t> cookies_;  // By descriptor. A cookie identifies a socket for good.
  std::multimap<absl::Duration, int> idle_;
  absl::Time surveyed_at_ = absl::InfinitePast();
};

}  // namespace embank
