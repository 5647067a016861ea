#include "tests/simulator/network.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "storage/base/clock.h"
#include "storage/base/mutex.h"
#include "tests/simulator/chance.h"

namespace embank::sim {
namespace {

constexpr absl::Duration kLongestSilence = absl::Seconds(3);
constexpr absl::Duration kLatestMessage = absl::Seconds(10);
// How often a caller looks at its connection while it waits.
constexpr absl::Duration kConnectionCheck = absl::Milliseconds(100);

struct Connection {
  bool has_message_in_transit = true;
  Notification answered;
};

}  // namespace

void Network::SetBlocked(const Host& from, const Host& to, bool blocked) {
  if (blocked) {
    blocked_.insert({&from, &to});
  } else {
    blocked_.erase({&from, &to});
  }
}

absl::Duration Network::Transit(const Host& from, const Host& to) {
  if (IsBlocked(from, to)) return absl::InfiniteDuration();
  if (!Chance(faults_.lost + faults_.late))
    return absl::Microseconds(30) + absl::Microseconds(300) * Fraction();
  ++disturbed_messages_;
  return Chance(faults_.lost / (faults_.lost + faults_.late))
             ? absl::InfiniteDuration()
             : Between(absl::Milliseconds(5), kLatestMessage);
}

void Network::MaybeRepeat(const Host& to, std::function<void()> serve) {
  if (to.process == nullptr || !Chance(faults_.repeated)) return;
  ++disturbed_messages_;
  Scheduler::Get().SpawnIn(*to.process, Between(absl::Microseconds(30), kLatestMessage),
                           std::move(serve));
}

absl::Status Network::Exchange(Host& to, const CallOptions& options, std::function<void()> serve) {
  const auto failure = [&](absl::string_view why) {
    return absl::UnavailableError(absl::StrCat(to.name, ": ", why));
  };
  Scheduler& scheduler = Scheduler::Get();
  Process& caller = scheduler.process();
  Process* const callee = to.process;
  const auto connection = std::make_shared<Connection>();
  if (const absl::Duration there = Transit(caller.host, to);
      callee != nullptr && there != absl::InfiniteDuration()) {
    scheduler.SpawnIn(*callee, there, [=, this, &to, &caller, serve = std::move(serve)] {
      connection->has_message_in_transit = false;
      serve();
      connection->has_message_in_transit = true;
      if (const absl::Duration back = Transit(to, caller.host); back != absl::InfiniteDuration())
        Scheduler::Get().SpawnIn(caller, back, [connection] { connection->answered.Notify(); });
    });
  }

  const absl::Duration deadline = Uptime() + options.timeout;
  absl::Duration heard = Uptime();
  for (absl::Duration wait = callee == nullptr ? absl::Milliseconds(1) : kConnectionCheck;
       !connection->answered.WaitForNotificationWithTimeout(std::min(wait, deadline - Uptime()));
       wait = kConnectionCheck) {
    if (options.cancelled && *options.cancelled) return failure("the call was cancelled");
    if (Uptime() >= deadline) return failure("the call has timed out");
    const bool is_connected =
        to.has_power && !IsBlocked(caller.host, to) && !IsBlocked(to, caller.host);
    if (is_connected && (callee == nullptr || !callee->alive))
      return failure("the connection was refused or reset");
    if (is_connected && !callee->paused && !connection->has_message_in_transit) heard = Uptime();
    if (Uptime() - heard > kLongestSilence) return failure("there is no answer");
  }
  return absl::OkStatus();
}

}  // namespace embank::sim
