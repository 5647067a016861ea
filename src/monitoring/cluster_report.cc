#include "src/monitoring/cluster_report.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "embank/peer/peer.pb.h"
#include "src/cluster/node.h"
#include "src/cluster/parity.h"
#include "src/monitoring/conditions.h"
#include "src/monitoring/status_report.h"
#include "storage/base/clock.h"
#include "storage/base/executor.h"

namespace embank {
namespace {

using Reports = std::map<std::string, absl::StatusOr<peer::ReportResponse>>;
using stored::LiveRecord;

// The reports of all servers that are up, and of this one even if it has no lease.
Reports AskAll(Node& node, const ClusterView& view, absl::Time started, uint64_t heal_ticket) {
  Reports reports;
  for (const auto& [name, server] : view.servers) {
    if (server.live && name != node.options().name)
      reports[name] = absl::UnavailableError(absl::StrFormat("server %s is down", name));
  }
  ParallelFor(reports.size(), [&](size_t part) {
    auto& [name, report] = *std::next(reports.begin(), static_cast<ptrdiff_t>(part));
    peer::ReportRequest request;
    request.set_heal_ticket(heal_ticket);
    if (const std::shared_ptr<PeerLink> link = node.LinkTo(name)) {
      if (absl::Status asked = link->Report(request, report.emplace()); !asked.ok()) report = asked;
    }
    return absl::OkStatus();
  }).IgnoreError();
  reports[node.options().name] = ReportOwnPart(node, started, heal_ticket);
  return reports;
}

ServerCondition ConditionOfServer(const ClusterView::Server& server, const Reports& reports) {
  if (!server.live) return server.is_drained() ? ServerCondition::kDrained : ServerCondition::kDown;
  if (!reports.at(server.name).ok()) return ServerCondition::kUnreachable;
  if (server.is_in(LiveRecord::STOPPING)) return ServerCondition::kStopping;
  if (server.member.draining()) return ServerCondition::kDraining;
  if (server.is_in(LiveRecord::FULL)) return ServerCondition::kFull;
  return server.is_in(LiveRecord::ISOLATED) ? ServerCondition::kIsolated : ServerCondition::kUp;
}

void AddOnce(const std::string& problem,
             google::protobuf::RepeatedPtrField<std::string>& problems) {
  if (std::ranges::count(problems, problem) == 0) *problems.Add() = problem;
}

// A server that does not answer counts as lost, even before `part` has left its drive out.
int LossesSurvived(const v1::Redundancy& part, const Reports& reports) {
  const auto unnoticed = std::ranges::count_if(part.drives(), [&](const auto& drive) {
    const auto report = reports.find(drive.path());
    return IsInUse(drive) && report != reports.end() && !report->second.ok();
  });
  return std::max(part.losses_survived() - static_cast<int>(unnoticed), 0);
}

void MergeRedundancy(const v1::Redundancy& part, const Reports& reports, v1::Redundancy& whole) {
  whole.set_losses_survived(std::min(whole.losses_survived(), LossesSurvived(part, reports)));
  whole.set_healing(whole.healing() || part.healing());
  whole.set_healing_done_bytes(whole.healing_done_bytes() + part.healing_done_bytes());
  whole.set_healing_total_bytes(whole.healing_total_bytes() + part.healing_total_bytes());
  whole.set_rebuilt_pieces(whole.rebuilt_pieces() + part.rebuilt_pieces());
  whole.set_rebuilt_working_copies(whole.rebuilt_working_copies() + part.rebuilt_working_copies());
  for (const v1::Redundancy::Damage& damage : part.damage()) {
    if (std::ranges::count(whole.damage(), damage.file(), &v1::Redundancy::Damage::file) == 0)
      *whole.add_damage() = damage;
  }
  for (const std::string& problem : part.problems()) AddOnce(problem, *whole.mutable_problems());
}

// Lists every shard, and makes a problem of each that no server has reported as open.
void AddShards(const Node& node, const ClusterView& view,
               const std::map<std::string, v1::GetStatusResponse::Shard>& open,
               v1::GetStatusResponse& status) {
  for (const auto& space : node.store().namespaces()) {
    for (const uint32_t index : space->all_shards()) {
      const std::string name = ShardedName(space->name(), index, space->shard_count());
      const ClusterView::ShardEntry entry =
          view.ShardAt(space->record(), index).value_or(ClusterView::ShardEntry());
      v1::GetStatusResponse::Shard& shard = *status.add_shards();
      if (open.contains(name)) {
        shard = open.at(name);
        continue;
      }
      const absl::Status obstacle = view.CheckCanOpen(entry.record);
      shard.set_name(name);
      shard.set_namespace_(space->name());
      shard.set_epoch(entry.record.epoch());
      shard.set_problem(obstacle.ok() ? "it is not open yet" : std::string(obstacle.message()));
      status.add_problems(absl::StrCat("shard ", name, ": ", shard.problem()));
      if (!view.CheckJournal(entry.record).ok())
        status.mutable_redundancy()->set_losses_survived(0);
    }
  }
}

v1::GetStatusResponse Merge(const Node& node, const ClusterView& view, const Reports& reports) {
  const std::string& own = node.options().name;
  v1::GetStatusResponse status = reports.at(own)->status();
  status.clear_shards();
  status.mutable_redundancy()->set_losses_survived(LossesSurvived(status.redundancy(), reports));
  std::map<std::string, v1::GetStatusResponse::Shard> open;
  for (const auto& [name, report] : reports) {
    if (!report.ok()) {
      AddOnce(std::string(report.status().message()), *status.mutable_problems());
      AddOnce(std::string(report.status().message()),
              *status.mutable_redundancy()->mutable_problems());
      continue;
    }
    const v1::GetStatusResponse& part = report->status();
    for (const auto& shard : part.shards()) (open[shard.name()] = shard).set_owner(name);
    if (name == own) continue;
    MergeRedundancy(part.redundancy(), reports, *status.mutable_redundancy());
    for (const std::string& problem : part.problems()) AddOnce(problem, *status.mutable_problems());
  }
  AddShards(node, view, open, status);
  if (const std::optional<std::string> weakness = FindWeakness(view))
    status.add_problems(*weakness);
  DeriveTotals(*status.mutable_redundancy());
  v1::ClusterStatus& cluster = *status.mutable_cluster();
  cluster.set_name(node.options().cluster);
  cluster.set_answered_by(own);
  for (const auto& [name, server] : view.servers) {
    v1::ClusterStatus::Server& row = *cluster.add_servers();
    row.set_name(name);
    row.set_address(server.member.address());
    row.set_zone(server.member.zone());
    row.set_state(std::string(ApiNameOf(ConditionOfServer(server, reports))));
    row.set_shards(static_cast<int>(
        std::ranges::count(status.shards(), name, &v1::GetStatusResponse::Shard::owner)));
  }
  return status;
}

// The servers' own reports miss the journals of shards that are being opened or moved.
void AddFormerParity(const ClusterView& view, v1::GetStatusResponse& status) {
  if (!view.cluster.has_former_parity()) return;
  const auto down = std::ranges::count_if(view.servers, [](const auto& item) {
    return !item.second.live && !item.second.is_drained();
  });
  const int survived = std::max(view.LeastParity() - static_cast<int>(down), 0);
  v1::Redundancy& redundancy = *status.mutable_redundancy();
  if (redundancy.losses_survived() <= survived) return;
  redundancy.set_losses_survived(survived);
  DeriveTotals(redundancy);
  const std::string problem = absl::StrFormat(
      "some journals may still have parity %d; if that lasts, run `embank heal --wait`",
      view.LeastParity());
  redundancy.add_problems(problem);
  status.add_problems(problem);
}

v1::GetStatusResponse ReportIn(const ClusterView& view, Node& node, absl::Time started) {
  v1::GetStatusResponse status = Merge(node, view, AskAll(node, view, started, 0));
  AddFormerParity(view, status);
  return status;
}

// What has to happen before the cluster can do without a server.
std::vector<std::string> Obstacles(const v1::GetStatusResponse& status, const Reports& reports,
                                   const std::string& name) {
  std::set<std::string> obstacles;
  for (const auto& shard : status.shards()) {
    if (shard.owner() == name) obstacles.insert("its shards have to move");
    if (shard.owner().empty())
      obstacles.insert(absl::StrCat("shard ", shard.name(), ": ", shard.problem()));
  }
  for (const auto& [other, report] : reports) {
    if (!report.ok()) {
      obstacles.emplace(report.status().message());
    } else if (const v1::Redundancy& part = report->status().redundancy();
               !report->status().shards().empty() &&
               (part.healing() || part.losses_survived() < part.parity_drives())) {
      obstacles.insert(absl::StrFormat("server %s has pieces to rebuild", other));
    }
  }
  return {obstacles.begin(), obstacles.end()};
}

}  // namespace

peer::ReportResponse ReportOwnPart(Node& node, absl::Time started, uint64_t heal_ticket) {
  peer::ReportResponse report;
  if (heal_ticket != 0) report.set_healed(node.store().healer().Request(heal_ticket));
  v1::GetStatusResponse& status = *report.mutable_status() = ReportStatus(node.store(), started);
  if (const absl::Status lease = node.CheckLease(); !lease.ok()) {
    status.clear_shards();
    status.add_problems(std::string(lease.message()));
  } else if (const absl::Status writable = node.CheckEtcdWritable(); !writable.ok()) {
    status.add_problems(std::string(writable.message()));
  }
  return report;
}

v1::GetStatusResponse ReportCluster(Node& node, absl::Time started) {
  return ReportIn(*node.view(), node, started);
}

v1::HealResponse HealCluster(Node& node, uint64_t ticket) {
  const std::shared_ptr<const ClusterView> view = node.view();
  const Reports reports = AskAll(node, *view, Now(), ticket);
  v1::HealResponse response;
  response.set_done(std::ranges::all_of(
      reports, [](const auto& item) { return !item.second.ok() || item.second->healed(); }));
  *response.mutable_redundancy() = Merge(node, *view, reports).redundancy();
  return response;
}

absl::StatusOr<v1::SetParityResponse> SetClusterParity(Node& node, int parity) {
  RETURN_IF_ERROR(node.SetParity(parity));
  const std::shared_ptr<const ClusterView> view = node.view();
  const v1::GetStatusResponse status = ReportIn(*view, node, Now());
  v1::SetParityResponse response;
  const v1::Redundancy& redundancy = *response.mutable_redundancy() = status.redundancy();
  response.set_done(!redundancy.healing() && redundancy.losses_survived() == parity &&
                    view->LeastParity() == parity &&
                    std::ranges::count(status.shards(), "", &v1::GetStatusResponse::Shard::owner) ==
                        0);
  return response;
}

absl::StatusOr<v1::DrainResponse> DrainServer(Node& node, const v1::DrainRequest& request) {
  if (!v1::DrainRequest::Action_IsValid(request.action())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the action is %d; use DRAIN, UNDRAIN or FORGET", request.action()));
  }
  v1::DrainResponse response;
  if (request.action() != v1::DrainRequest::FORGET) RETURN_IF_ERROR(node.EditMembership(request));
  if (request.action() != v1::DrainRequest::UNDRAIN) {
    const std::shared_ptr<const ClusterView> view = node.view();
    const Reports reports = AskAll(node, *view, Now(), 0);
    const v1::GetStatusResponse status = Merge(node, *view, reports);
    response.set_shards(static_cast<int>(
        std::ranges::count(status.shards(), request.name(), &v1::GetStatusResponse::Shard::owner)));
    for (std::string& obstacle : Obstacles(status, reports, request.name()))
      response.add_waiting_for(std::move(obstacle));
    if (request.action() == v1::DrainRequest::DRAIN && response.waiting_for().empty())
      RETURN_IF_ERROR(node.MarkDrained(*view, request.name()));
  }
  response.set_done(response.waiting_for().empty());
  if (request.action() == v1::DrainRequest::FORGET) {
    const std::shared_ptr<const ClusterView> view = node.view();
    const ClusterView::Server* server = view->Named(request.name());
    // EditMembership refuses a server that is unknown, up or not drained, so there is no need to
    // wait.
    if (response.done() || server == nullptr || server->live || !server->member.draining())
      RETURN_IF_ERROR(node.EditMembership(request));
  }
  return response;
}

}  // namespace embank
