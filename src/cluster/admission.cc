#include "src/cluster/admission.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "src/cluster/parity.h"
#include "src/store/layout.h"
#include "src/store/namespace.h"
#include "storage/base/clock.h"
#include "storage/base/envelope.h"
#include "storage/base/log.h"
#include "storage/drive/filesystem.h"

namespace embank {
namespace {

constexpr char kLabelPath[] = "member";
constexpr char kCopyPath[] = "catalog-copy";
constexpr absl::string_view kLabelMagic = "EMBKMEMB";
constexpr absl::string_view kCopyMagic = "EMBKCCPY";
constexpr absl::Duration kCopyInterval = absl::Seconds(2);
// During a recovery, this key holds the name of the server that installs its copy of the catalog.
constexpr char kInstallerKey[] = "installer";

// Servers of format 1 check no version in etcd, but refuse to run while layout::kDistrustKey
// exists, and show its value as the reason. So the key stays, with this value while nothing is
// wrong.
constexpr char kFormatNotice[] =
    "the cluster now has format 2, so upgrade this server and ignore the advice that follows";

// Why some server distrusts the catalog; empty if none does.
std::string DistrustIn(const ClusterView& view) {
  const std::string value = view.image->At(layout::kDistrustKey).value;
  return value == kFormatNotice ? "" : value;
}

// Whether a key belongs in the copy of the catalog. The shards' records are left out because they
// can be rediscovered from the drives, and the other keys matter only while their sessions last.
bool IsLasting(const std::string& key) {
  return key == layout::kClusterKey || key.starts_with(layout::kMemberKeys) ||
         key.starts_with(layout::kDiskKeys) || key.starts_with(layout::kNamespaceKeys) ||
         key.starts_with(layout::kDroppedKeys) || layout::IsTableOrCheckpointKey(key);
}

bool MayHavePieces(const ClusterView::Server& server, const NodeOptions& options) {
  return !server.member.draining() && std::ranges::count(options.recover_without, server.name) == 0;
}

absl::StatusOr<std::shared_ptr<const ClusterView>> ViewOf(const stored::CatalogCopy& copy) {
  auto image = std::make_shared<EtcdCatalog::Image>();
  for (const auto& entry : copy.entries())
    image->entries[entry.key()] = {entry.key(), entry.value(), entry.revision()};
  return ClusterView::Of(std::move(image));
}

}  // namespace

absl::StatusOr<Admission> Admission::Read(Drive& drive, EtcdCatalog& catalog,
                                          const NodeOptions& options) {
  Admission admission(drive, catalog, options);
  ASSIGN_OR_RETURN(const Filesystem filesystem, drive.FindFilesystem());
  admission.mount_point_ = filesystem.mount_point;
  const absl::StatusOr<std::string> label = drive.Get(kLabelPath);
  if (absl::IsNotFound(label.status())) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, drive.List(""));
    for (const std::string& name : names) {
      if (name == "lost+found" || name == absl::StrCat(kLabelPath, kDraftSuffix)) continue;
      return absl::FailedPreconditionError(
          absl::StrFormat("%s holds '%s' but is no drive of a cluster; give an empty folder",
                          drive.Describe(""), absl::CHexEscape(name)));
    }
    admission.label_.set_name(options.name);
    admission.label_.set_drive(NewUid());
    return admission;
  }
  RETURN_IF_ERROR(label.status());
  const auto parsed =
      UnsealMessage<stored::MemberLabel>(kLabelMagic, *label, drive.Describe(kLabelPath));
  if (absl::IsDataLoss(parsed.status())) {
    return absl::DataLossError(absl::StrFormat(
        "%s is damaged; start this server with an empty folder, and the others rebuild its pieces",
        drive.Describe(kLabelPath)));
  }
  ASSIGN_OR_RETURN(admission.label_, parsed);
  if (admission.label_.name() != options.name) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%s is the drive of server '%s', and --name is '%s'; give that name",
                        drive.Describe(""), admission.label_.name(), options.name));
  }
  admission.labelled_ = true;
  // The other servers have copies too, so a damaged copy is ignored and later overwritten.
  admission.copy_ =
      UnsealMessage<stored::CatalogCopy>(kCopyMagic, drive.Get(kCopyPath).value_or(""), kCopyPath)
          .value_or(stored::CatalogCopy());
  admission.seen_ = {admission.copy_.recoveries(), admission.copy_.commits()};
  return admission;
}

absl::Status Admission::LabelForCluster(Drive& drive, uint64_t cluster, const std::string& name) {
  if (drive.Open(kLabelPath).ok()) return absl::OkStatus();
  stored::MemberLabel label;
  label.set_cluster(cluster);
  label.set_name(name);
  label.set_drive(NewUid());
  return drive.Put(kLabelPath, Seal(kLabelMagic, label.SerializeAsString()));
}

std::string Admission::FindDistrustReason(const ClusterView& view) const {
  if (std::string reason = DistrustIn(view); !reason.empty()) return reason;
  if (label_.cluster() == 0) return "";
  if (view.cluster.id() == 0) return "etcd has no record of it";
  if (view.cluster.id() != label_.cluster()) return "etcd has another cluster of that name";
  if (std::pair(view.cluster.recoveries(), view.image->commits) >= seen_) return "";
  return absl::StrFormat("etcd has been rolled back, as it knows of %d commits and server %s of %d",
                         view.image->commits, label_.name(), seen_.second);
}

absl::Status Admission::Trust(const ClusterView& view) {
  const std::string reason = FindDistrustReason(view);
  if (reason.empty()) {
    label_.set_cluster(view.cluster.id());
    seen_ = {view.cluster.recoveries(), view.image->commits};
    catalog_->RequireCommits(view.image->commits);
    return absl::OkStatus();
  }
  // The other servers must be told. Those that have not seen the lost commits could otherwise keep
  // committing until the count of commits hid the rollback.
  if (view.cluster.id() == label_.cluster() && DistrustIn(view).empty()) {
    EtcdCatalog(catalog_->client(), options_->cluster)
        .Commit({.expected_revisions = {{layout::kClusterKey,
                                         view.image->At(layout::kClusterKey).revision}},
                 .puts = {{layout::kDistrustKey, reason}}})
        .IgnoreError();
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "this server is of cluster '%s', and %s; check --etcd and --cluster, and if etcd has lost "
      "data, stop all servers and start them with --recover-etcd",
      options_->cluster, reason));
}

absl::Status Admission::FoundOrCheck(const ClusterView& view) {
  const bool suspect = !FindDistrustReason(view).empty();
  const bool taken = view.cluster.formed() && view.cluster.id() != label_.cluster();
  if (suspect && options_->recover_etcd && labelled_ && !taken) return Recover(view);
  if (suspect && options_->recover_etcd && !labelled_)
    return absl::UnavailableError("waiting for the other servers to recover the catalog");
  if (!suspect && view.cluster.id() == 0) return Found(view);
  RETURN_IF_ERROR(Trust(view));
  RETURN_IF_ERROR(CheckDisk(view));
  if (const int parity = view.cluster.parity_pieces();
      options_->parity.value_or(parity) != parity && !view.cluster.parity_was_set()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("cluster '%s' has parity %d, and --parity is %d; leave the flag out, and "
                        "change the parity with `embank parity`",
                        options_->cluster, parity, options_->parity.value_or(parity)));
  }
  return ShutOutFormat1(view);
}

absl::Status Admission::ShutOutFormat1(const ClusterView& view) const {
  if (view.image->At(layout::kDistrustKey).revision != 0) return absl::OkStatus();
  std::vector<std::string> up;
  for (const auto& [name, server] : view.servers) {
    if (server.live) up.push_back(name);
  }
  if (!up.empty()) {
    return absl::UnavailableError(absl::StrFormat(
        "waiting for the servers of release 0.1.0 to stop, as they cannot work with this one: %s; "
        "stop them all, and start them upgraded",
        absl::StrJoin(up, ", ")));
  }
  return catalog_
      ->Commit({.expected_revisions = {{layout::kDistrustKey, 0}},
                .puts = {{layout::kDistrustKey, kFormatNotice}}})
      .status();
}

absl::Status Admission::CheckDisk(const ClusterView& view) const {
  if (labelled_ || options_->allow_shared_disks) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto disk, ParseEntry<stored::DiskRecord>(
                                        view.image->At(layout::kDiskKeys + label_.name())));
  if (disk.mount_point().empty() || !LooksUnmounted(disk.mount_point(), mount_point_))
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "server '%s' had a disk of its own at %s, and %s is now empty and on the disk mounted at %s; "
      "mount its disk, or start the server once with --allow-shared-disks to let it stay there",
      label_.name(), disk.mount_point(), drive_->Describe(""), mount_point_));
}

absl::Status Admission::Found(const ClusterView& view) {
  if (!options_->may_found) {
    return absl::FailedPreconditionError(
        absl::StrFormat("etcd has no cluster '%s', and --create is never; check --etcd and "
                        "--cluster, or pass --create if-missing",
                        options_->cluster));
  }
  if (!options_->servers || options_->recover_etcd || !view.image->entries.empty()) {
    return absl::UnavailableError(absl::StrFormat(
        "waiting for cluster '%s' to exist; --servers founds it", options_->cluster));
  }
  ASSIGN_OR_RETURN(stored::ClusterRecord record, NewClusterRecord(*options_));
  record.set_id(NewUid());
  RETURN_IF_ERROR(catalog_
                      ->Commit({.expected_revisions = {{layout::kClusterKey, 0}},
                                .puts = {{layout::kClusterKey, record.SerializeAsString()}}})
                      .status());
  return absl::UnavailableError(absl::StrFormat("founded cluster '%s' as %d+%d", options_->cluster,
                                                record.data_pieces(), record.parity_pieces()));
}

absl::Status Admission::Recover(const ClusterView& view) {
  ASSIGN_OR_RETURN(const auto copy, ViewOf(copy_));
  if (copy->cluster.id() == 0)
    return absl::UnavailableError("waiting for servers with a copy of the catalog to recover it");
  stored::CatalogCopy offer = copy_;
  offer.clear_entries();
  const std::string key = layout::kRecoveryKeys + label_.name();
  const Catalog::Entry installer = view.image->At(kInstallerKey);
  if (installer.value == label_.name()) return Reinstall(view, *copy);
  if (view.image->At(key).value != offer.SerializeAsString()) {
    RETURN_IF_ERROR(
        catalog_
            ->Commit({.expected_revisions = {{layout::kClusterKey,
                                              view.image->At(layout::kClusterKey).revision}},
                      .puts = {{key, offer.SerializeAsString()},
                               {layout::kDistrustKey, "its catalog is being recovered"}}})
            .status());
    return absl::UnavailableError("offered this server's copy of the catalog");
  }
  // Every server that was up has saved each edit on its drive. So once all but m servers have
  // offered their copies, one of those copies has the last edit.
  int missing = 0;
  std::tuple<uint64_t, uint64_t, std::string> best;
  for (const auto& [name, server] : copy->servers) {
    missing += MayHavePieces(server, *options_) &&
                       view.image->At(layout::kRecoveryKeys + name).revision == 0
                   ? 1
                   : 0;
  }
  for (const Catalog::Entry& entry : view.image->Under(layout::kRecoveryKeys)) {
    ASSIGN_OR_RETURN(const auto other, ParseEntry<stored::CatalogCopy>(entry));
    best = std::max(best, {other.recoveries(), other.commits(), entry.key});
  }
  if (missing > copy->LeastParity()) {
    return absl::UnavailableError(absl::StrFormat(
        "waiting for %d more servers to start with --recover-etcd", missing - copy->LeastParity()));
  }
  if (std::get<std::string>(best) == key && installer.revision == 0) {
    RETURN_IF_ERROR(catalog_
                        ->Commit({.expected_revisions = {{kInstallerKey, 0},
                                                         {key, view.image->At(key).revision}},
                                  .puts = {{kInstallerKey, label_.name()}}})
                        .status());
  }
  return absl::UnavailableError(absl::StrCat(
      "waiting for server ",
      installer.revision != 0
          ? installer.value
          : std::string(absl::StripPrefix(std::get<std::string>(best), layout::kRecoveryKeys)),
      " to install its copy of the catalog"));
}

absl::Status Admission::Reinstall(const ClusterView& view, const ClusterView& copy) {
  const std::map<std::string, uint64_t> while_installer = {
      {kInstallerKey, view.image->At(kInstallerKey).revision}};
  const auto put = [&](const std::string& key, const std::string& value) {
    return catalog_->Commit({.expected_revisions = while_installer, .puts = {{key, value}}})
        .status();
  };
  for (const auto& [key, entry] : view.image->entries) {
    if (key == kInstallerKey || key == layout::kDistrustKey ||
        key.starts_with(layout::kRecoveryKeys))
      continue;
    RETURN_IF_ERROR(
        catalog_->Commit({.expected_revisions = while_installer, .erased_keys = {key}}).status());
  }
  // The entries are written one at a time, because their revisions define the order of checkpoints.
  for (const auto& entry : copy_.entries()) {
    if (entry.key() != layout::kClusterKey) RETURN_IF_ERROR(put(entry.key(), entry.value()));
  }
  stored::ShardRecord shard;
  shard.set_rediscover(true);
  stored::ShardRecord::Drives& drives = *shard.add_journal();
  for (const auto& [name, server] : copy.servers) {
    if (MayHavePieces(server, *options_) ||
        view.image->At(layout::kRecoveryKeys + name).revision != 0)
      drives.add_ids(server.member.drive());
  }
  ASSIGN_OR_RETURN(const auto spaces, ParseEntries<stored::NamespaceRecord>(
                                          copy.image->Under(layout::kNamespaceKeys)));
  for (const stored::NamespaceRecord& space : spaces) {
    for (uint32_t index = 0; index < space.shards(); ++index)
      RETURN_IF_ERROR(put(layout::ShardKey(space, index), shard.SerializeAsString()));
  }
  stored::ClusterRecord cluster = copy.cluster;
  cluster.set_recoveries(std::max(cluster.recoveries(), view.cluster.recoveries()) + 1);
  RETURN_IF_ERROR(catalog_
                      ->Commit({.expected_revisions = while_installer,
                                .erased_keys = {kInstallerKey, layout::kDistrustKey},
                                .erased_prefixes = {layout::kRecoveryKeys},
                                .puts = {{layout::kClusterKey, cluster.SerializeAsString()},
                                         {layout::kEditKey, ""}}})
                      .status());
  return absl::UnavailableError(
      absl::StrFormat("recovered the catalog, with %d namespaces", spaces.size()));
}

absl::Status Admission::WriteLabel(const ClusterView& view) {
  stored::DiskRecord disk;
  disk.set_mount_point(mount_point_);
  const std::string key = layout::kDiskKeys + label_.name();
  if (view.image->At(key).value != disk.SerializeAsString())
    RETURN_IF_ERROR(catalog_->Commit({.puts = {{key, disk.SerializeAsString()}}}).status());
  RETURN_IF_ERROR(KeepLabel());
  labelled_ = true;
  if (absl::Status copied = KeepCopy(view, /*at_once=*/true); !copied.ok())
    LogWarning(copied.message());
  return absl::OkStatus();
}

absl::Status Admission::KeepLabel() {
  // A label of an earlier format is replaced too, so that its release refuses the drive.
  const std::string label = Seal(kLabelMagic, label_.SerializeAsString());
  return drive_->Get(kLabelPath).value_or("") == label ? absl::OkStatus()
                                                       : drive_->Put(kLabelPath, label);
}

absl::Status Admission::KeepCopy(const ClusterView& view, bool at_once) {
  const uint64_t edit = view.image->At(layout::kEditKey).revision;
  const bool aged = view.image->commits != copy_.commits() && Now() > copied_at_ + kCopyInterval;
  if (!labelled_ || !(at_once || aged || edit != copied_edit_)) return absl::OkStatus();
  copy_.Clear();
  copy_.set_recoveries(view.cluster.recoveries());
  copy_.set_commits(view.image->commits);
  for (const auto& [key, entry] : view.image->entries) {
    if (!IsLasting(key)) continue;
    auto& kept = *copy_.add_entries();
    kept.set_key(key);
    kept.set_value(entry.value);
    kept.set_revision(entry.revision);
  }
  std::sort(copy_.mutable_entries()->begin(), copy_.mutable_entries()->end(),
            [](const auto& a, const auto& b) { return a.revision() < b.revision(); });
  copied_at_ = Now();
  copied_edit_ = edit;
  absl::Status written = drive_->Put(kCopyPath, Seal(kCopyMagic, copy_.SerializeAsString()));
  if (!written.ok()) copy_.clear_commits();  // Makes a later call write the copy again.
  return written;
}

}  // namespace embank
