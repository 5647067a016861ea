// The simulated network, which carries calls between hosts.

#pragma once

#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "tests/simulator/scheduler.h"

namespace embank::sim {

struct CallOptions {
  absl::Duration timeout = absl::InfiniteDuration();
  // Whether a second copy of the request may arrive, as after a retry by a proxy or a client.
  bool may_repeat = false;
  // If set, the call fails soon after this becomes true.
  std::shared_ptr<const bool> cancelled;
};

// A call fails as Unavailable when its connection breaks, or has been silent for three seconds, as
// a real one does. Its request may have been served all the same, or may still be served later.
class Network {
 public:
  // The chances for each message.
  struct Faults {
    double lost = 0;
    double late = 0;
    double repeated = 0;
  };

  Faults& faults() { return faults_; }
  // Messages that were lost, late or repeated.
  uint64_t disturbed_messages() const { return disturbed_messages_; }

  // Drops all messages in one direction, or lets them through again.
  void SetBlocked(const Host& from, const Host& to, bool blocked);

  // Runs `serve` on a new thread of the process that `to` has now. The caller may be gone by then,
  // so `serve` owns all that it touches.
  template <typename T>
  absl::StatusOr<T> Call(Host& to, const CallOptions& options,
                         std::function<absl::StatusOr<T>()> serve) {
    const auto result = std::make_shared<absl::StatusOr<T>>();
    if (options.may_repeat) MaybeRepeat(to, [serve] { serve().IgnoreError(); });
    absl::Status carried =
        Exchange(to, options, [result, serve = std::move(serve)] { *result = serve(); });
    if (!carried.ok()) return carried;
    return *std::move(result);
  }

 private:
  absl::Status Exchange(Host& to, const CallOptions& options, std::function<void()> serve);
  void MaybeRepeat(const Host& to, std::function<void()> serve);
  // How long a message takes. It is infinite for one that is lost.
  absl::Duration Transit(const Host& from, const Host& to);
  bool IsBlocked(const Host& from, const Host& to) const { return blocked_.contains({&from, &to}); }

  Faults faults_;
  uint64_t disturbed_messages_ = 0;
  std::set<std::pair<const Host*, const Host*>> blocked_;
};

}  // namespace embank::sim
