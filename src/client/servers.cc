#include "src/client/servers.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "storage/base/clock.h"

namespace embank {
namespace {

constexpr absl::Duration kAvoidAfterFailure = absl::Seconds(2);
constexpr absl::Duration kLeastMapAge = absl::Milliseconds(250);

std::vector<std::string> Split(const std::string& addresses) {
  std::vector<std::string> list = absl::StrSplit(addresses, ',', absl::SkipWhitespace());
  for (std::string& address : list) absl::StripAsciiWhitespace(&address);
  if (list.empty()) list.push_back(addresses);  // So that the error of each call quotes it.
  return list;
}

}  // namespace

Routes Routes::Of(const v1::ShardMap& map) {
  if (map.owners().empty()) return {{Route()}, {0}};
  Routes found;
  std::map<int, uint32_t> route_of_owner;
  for (int shard = 0; shard < map.owners_size(); ++shard) {
    const int owner = map.owners(shard);
    const auto [entry, is_new] = route_of_owner.try_emplace(owner, found.routes.size());
    if (is_new) {
      found.routes.push_back({owner >= 0 && owner < map.servers_size() ? map.servers(owner) : ""});
    }
    v1::ShardSet& only = found.routes[entry->second].only;
    only.set_shards(map.owners_size());
    only.add_indexes(shard);
    found.route_of_shard.push_back(entry->second);
  }
  return found;
}

Servers::Servers(const std::string& addresses) : known_(Split(addresses)), given_(known_.size()) {}

absl::Time Servers::FailureOf(const std::string& address) const {
  const auto failure = failures_.find(address);
  return failure != failures_.end() ? failure->second : absl::InfinitePast();
}

std::string Servers::Choose(const std::string& wanted) const {
  const MutexLock lock(&mu_);
  if (!wanted.empty() && FailureOf(wanted) + kAvoidAfterFailure < Now()) return wanted;
  const std::string* best = &known_.front();
  for (const std::string& address : known_) {
    if (FailureOf(address) < FailureOf(*best)) best = &address;
  }
  return *best;
}

void Servers::NoteFailure(const std::string& address) {
  MarkMapStale();
  const MutexLock lock(&mu_);
  failures_[address] = Now();
}

bool Servers::are_several() const {
  const MutexLock lock(&mu_);
  return known_.size() > 1;
}

bool Servers::IsRefreshDue() const { return map_is_stale_ && Now() > mapped_at_ + kLeastMapAge; }

std::shared_ptr<const Routes> Servers::routes() const {
  const MutexLock lock(&mu_);
  return IsRefreshDue() ? nullptr : routes_;
}

bool Servers::needs_discovery() const {
  const MutexLock lock(&mu_);
  return mapped_at_ == absl::InfinitePast() || IsRefreshDue();
}

std::shared_ptr<const Routes> Servers::TakeMap(const v1::ShardMap& map) {
  const MutexLock lock(&mu_);
  // A single server names no servers, and may itself be one of those learned earlier.
  if (!map.servers().empty()) known_.resize(given_);
  known_.insert(known_.end(), map.servers().begin(), map.servers().end());
  mapped_at_ = Now();
  map_is_given_ = false;
  // A cluster names no owners until the namespace exists.
  map_is_stale_ = !map.servers().empty() && map.owners().empty();
  routes_ = std::make_shared<const Routes>(Routes::Of(map));
  return routes_;
}

void Servers::TakeGivenMap(const v1::ShardMap& map) {
  TakeMap(map);
  const MutexLock lock(&mu_);
  map_is_given_ = true;
}

void Servers::MarkMapStale() {
  const MutexLock lock(&mu_);
  map_is_stale_ = known_.size() > given_;
}

void Servers::ForgetMap() {
  const MutexLock lock(&mu_);
  routes_ = nullptr;
}

void Servers::NoteTable(const std::string& name, uint64_t uid) {
  const MutexLock lock(&mu_);
  if (std::exchange(table_uids_[name], uid) != uid && !map_is_given_) routes_ = nullptr;
}

}  // namespace embank
