#include "src/client/servers.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"

namespace embank {
namespace {

constexpr absl::Duration kShunned = absl::Seconds(2);
constexpr absl::Duration kLeastMapAge = absl::Milliseconds(250);

std::vector<std::string> Split(const std::string& addresses) {
  std::vector<std::string> list = absl::StrSplit(addresses, ',', absl::SkipWhitespace());
  for (std::string& address : list) absl::StripAsciiWhitespace(&address);
  if (list.empty()) list.push_back(addresses);  // Calls fail, and name it.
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
  const absl::MutexLock lock(&mu_);
  if (!wanted.empty() && FailureOf(wanted) + kShunned < absl::Now()) return wanted;
  const std::string* best = &known_.front();
  for (const std::string& address : known_) {
    if (FailureOf(address) < FailureOf(*best)) best = &address;
  }
  return *best;
}

void Servers::NoteFailure(const std::string& address) {
  DoubtMap();
  const absl::MutexLock lock(&mu_);
  failures_[address] = absl::Now();
}

bool Servers::are_several() const {
  const absl::MutexLock lock(&mu_);
  return known_.size() > 1;
}

std::shared_ptr<const Routes> Servers::routes() const {
  const absl::MutexLock lock(&mu_);
  return doubted_ && absl::Now() > mapped_at_ + kLeastMapAge ? nullptr : routes_;
}

std::shared_ptr<const Routes> Servers::TakeMap(const v1::ShardMap& map) {
  const absl::MutexLock lock(&mu_);
  known_.resize(given_);
  known_.insert(known_.end(), map.servers().begin(), map.servers().end());
  mapped_at_ = absl::Now();
  doubted_ = !map.servers().empty() && map.owners().empty();
  routes_ = std::make_shared<const Routes>(Routes::Of(map));
  return routes_;
}

bool Servers::has_had_map() const {
  const absl::MutexLock lock(&mu_);
  return mapped_at_ != absl::InfinitePast();
}

void Servers::DoubtMap() {
  const absl::MutexLock lock(&mu_);
  doubted_ = known_.size() > given_;
}

void Servers::ForgetMap() {
  const absl::MutexLock lock(&mu_);
  routes_ = nullptr;
}

}  // namespace embank
