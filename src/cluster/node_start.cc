// The part of Node that brings a server into its cluster.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cluster/adoption.h"
#include "src/cluster/etcd/etcd_errors.h"
#include "src/cluster/node.h"
#include "src/store/layout.h"
#include "src/table/limits.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/drive/fenced_drive.h"

namespace embank {
namespace {

constexpr absl::Duration kStartPause = absl::Milliseconds(50);
constexpr absl::Duration kWatchPause = absl::Milliseconds(100);
// With this, training resumes within two seconds of the end of a dead server's lease.
constexpr absl::Duration kLongestReplay = absl::Milliseconds(1200);

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::Join(NodeOptions options, std::shared_ptr<Drive> drive,
                                                 StoreOptions store_options) {
  NodeEnvironment environment{.drive = std::move(drive),
                              .open_link = NetworkLinks(options.credentials)};
  ASSIGN_OR_RETURN(environment.etcd, EtcdClient::Make(options.etcd));
  ASSIGN_OR_RETURN(environment.boot, ThisBoot());
  return Join(std::move(options), std::move(environment), std::move(store_options));
}

absl::StatusOr<std::unique_ptr<Node>> Node::Join(NodeOptions options, NodeEnvironment environment,
                                                 StoreOptions store_options) {
  RETURN_IF_ERROR(CheckPathName("cluster", options.cluster, kMaxNamespaceNameBytes));
  RETURN_IF_ERROR(
      Annotate(CheckPathName("server", options.name, kMaxNamespaceNameBytes), "--name"));
  if (!options.zone.empty())
    RETURN_IF_ERROR(CheckPathName("zone", options.zone, kMaxNamespaceNameBytes));

  std::unique_ptr<Node> node(new Node(std::move(options), environment));
  absl::Status started = node->Start(std::move(environment), std::move(store_options));
  if (started.ok()) return node;
  if (node->session_) node->session_->Leave();
  return started;
}

absl::Status Node::Start(NodeEnvironment environment, StoreOptions store_options) {
  if (absl::Status locked = environment.drive->Lock(/*create=*/true); !locked.ok())
    return absl::FailedPreconditionError(locked.message());
  ASSIGN_OR_RETURN(std::optional<Adoption> adoption,
                   Adoption::Begin(environment.drive, environment.boot, options_, store_options));
  const auto await_etcd = [&] {
    return RetryUntilReady([&](const auto&) { return catalog_->client()->CheckVersions(); });
  };
  if (adoption) {
    RETURN_IF_ERROR(await_etcd());
    RETURN_IF_ERROR(
        RetryUntilReady([&](const auto& view) { return adoption->Found(*catalog_, *view); }));
  }
  drive_ = NewFencedDrive(std::move(environment.drive));
  ASSIGN_OR_RETURN(Admission admission, Admission::Read(*drive_, *catalog_, options_));
  RETURN_IF_ERROR(await_etcd());
  RETURN_IF_ERROR(RetryUntilReady([&](const auto& view) { return admission.FoundOrCheck(*view); }));

  session_ = std::make_unique<Session>(*catalog_, options_, admission.drive_id(), environment.boot,
                                       [this] {
                                         if (reconciler_) reconciler_->Abandon();
                                       });
  // If a server with this name and another disk is listed as up, it may have died with its lease
  // still running. So this waits for up to three lease periods before it fails.
  const absl::Time deadline = Now() + 3 * absl::Seconds(options_.lease_seconds);
  std::shared_ptr<const ClusterView> first;
  RETURN_IF_ERROR(RetryUntilReady([&](const auto& view) {
    RETURN_IF_ERROR(admission.Trust(*view));
    // ISOLATED keeps shards away from this server until it has a label and has reached the others.
    const absl::Status published =
        session_->Publish(*view, stored::LiveRecord::ISOLATED, /*closing_shards=*/false);
    if (absl::IsAlreadyExists(published)) {
      return Now() < deadline
                 ? absl::UnavailableError("waiting for the lease of a server of this name to end")
                 : absl::FailedPreconditionError(published.message());
    }
    RETURN_IF_ERROR(published);
    RETURN_IF_ERROR(AwaitFounders(*view));
    first = view;
    return session_->IsValid() ? admission.WriteLabel(*view) : absl::AbortedError("");
  }));

  if (adoption) {
    RETURN_IF_ERROR(admission.KeepCopy(*first, /*at_once=*/true));
    RETURN_IF_ERROR(adoption->Finish());
  }

  id_ = first->cluster.id();
  drive_host_ = std::make_shared<DriveHost>(drive_, admission.drive_id(), environment.boot);
  const auto drives = std::make_shared<DriveSet>(
      ErasureLayout{first->cluster.data_pieces(), first->cluster.parity_pieces()},
      options_.drive_timeout);
  drive_monitor_ = std::make_shared<PeerDriveMonitor>(drives, links_, options_.name, drive_,
                                                      admission.drive_id());
  storage_ = std::make_unique<Storage>(drives, drive_monitor_, catalog_);
  {
    const MutexLock lock(&view_mu_);
    view_ = first;
  }
  store_options.policy.longest_replay = kLongestReplay;
  store_options.healer.rebuild_after = absl::Seconds(options_.rebuild_after_seconds);
  store_options.healer.rebuild_bytes_per_second = options_.rebuild_bytes_per_second;
  ASSIGN_OR_RETURN(store_, Store::Open(*storage_, std::move(store_options), *this));
  reconciler_ =
      std::make_unique<ShardReconciler>(*store_, *session_, options_, [this] { return view(); });
  monitor_ = std::make_unique<SessionMonitor>(*catalog_, *session_, [this] { return view(); });
  {
    const MutexLock lock(&refresh_mu_);
    admission_ = std::move(admission);
    RETURN_IF_ERROR(Follow(first));
  }
  threads_.emplace_back(&Node::KeepFollowing, this);
  threads_.emplace_back([this] {
    for (bool stopping = false; !stopping;) {
      catalog_->Watch([this] { NotifyChanged(); });
      const MutexLock lock(&view_mu_);
      stopping = view_mu_.AwaitWithTimeout(absl::Condition(&stopping_), kWatchPause);
    }
  });
  return absl::OkStatus();
}

absl::Status Node::RetryUntilReady(
    absl::FunctionRef<absl::Status(const std::shared_ptr<const ClusterView>&)> step) {
  for (std::string said; !options_.interrupted(); Sleep(kStartPause)) {
    const auto attempt = [&] {
      ASSIGN_OR_RETURN(auto image, catalog_->Read());
      ASSIGN_OR_RETURN(const auto view, ClusterView::Of(std::move(image)));
      return step(view);
    };
    absl::Status outcome = attempt();
    if (absl::IsAborted(outcome)) continue;
    if (IsEtcdRefusal(outcome)) return absl::FailedPreconditionError(outcome.message());
    if (!absl::IsUnavailable(outcome)) return outcome;
    if (outcome.message() != std::exchange(said, std::string(outcome.message()))) LogInfo(said);
  }
  return absl::CancelledError("stopped before the server was ready");
}

absl::Status Node::AwaitFounders(const ClusterView& view) {
  if (view.cluster.formed()) return absl::OkStatus();
  const auto up = std::ranges::count_if(
      view.servers, [](const auto& item) { return item.second.live.has_value(); });
  if (up < view.cluster.founders()) {
    return absl::UnavailableError(
        absl::StrFormat("waiting for the %d servers of new cluster '%s', of which %d are up",
                        view.cluster.founders(), options_.cluster, up));
  }
  if (const std::string& adopter = view.cluster.adopter();
      !adopter.empty() && adopter != options_.name)
    return absl::UnavailableError(absl::StrCat("waiting for the store of server ", adopter));
  stored::ClusterRecord record = view.cluster;
  record.set_formed(true);
  RETURN_IF_ERROR(
      catalog_
          ->Commit(
              {.expected_revisions = {{layout::kClusterKey,
                                       view.image->At(layout::kClusterKey).revision}},
               .puts = {{layout::kClusterKey, record.SerializeAsString()}, {layout::kEditKey, ""}}})
          .status());
  return absl::AbortedError("");
}

}  // namespace embank
