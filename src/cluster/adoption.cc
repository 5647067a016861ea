#include "src/cluster/adoption.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/cluster/admission.h"
#include "src/cluster/parity.h"
#include "src/store/layout.h"
#include "storage/base/envelope.h"
#include "storage/base/log.h"
#include "storage/pool/whole_files.h"

namespace embank {
namespace {

// The single server's catalog moves here, where such a server does not look for it.
constexpr char kAdoptedPath[] = "adopted-catalog";
constexpr absl::string_view kAdoptedMagic = "EMBKADPT";
// A single server's writer numbers have its openings above bit 40, and a cluster's have its
// recoveries above bit 48.
constexpr int kOpeningsPerRecoveryBits = 8;

absl::Status SnapshotAllShards(const std::shared_ptr<Drive>& drive, uint32_t boot,
                               StoreOptions options) {
  ASSIGN_OR_RETURN(const auto storage, Storage::Open({drive}, {.boot = boot}));
  options.healer.in_background = false;
  ASSIGN_OR_RETURN(const auto store, Store::Open(*storage, std::move(options)));
  for (const auto& space : store->namespaces()) RETURN_IF_ERROR(space->SettleAllUpdates());
  RETURN_IF_ERROR(store->Shutdown());
  for (const auto& shard : store->shards()) RETURN_IF_ERROR(shard->Snapshot());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<Adoption>> Adoption::Begin(const std::shared_ptr<Drive>& drive,
                                                        uint32_t boot, const NodeOptions& options,
                                                        const StoreOptions& store_options) {
  Adoption adoption(drive, options);
  if (const auto alone = ReadCatalogImage(*drive); !absl::IsNotFound(alone.status())) {
    RETURN_IF_ERROR(alone.status());
    if (alone->drive_paths_size() > 1) {
      return absl::FailedPreconditionError(
          absl::StrFormat("%s is one of the %d drives of a single server, and a server of a "
                          "cluster has one; give an "
                          "empty folder, and move the tables with `embank checkpoint copy`",
                          drive->Describe(""), alone->drive_paths_size()));
    }
    if (!options.servers) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "%s has the store of a single server, which can only found a new cluster; give --servers "
          "for that, or an empty folder to join a cluster",
          drive->Describe("")));
    }
    RETURN_IF_ERROR(NewClusterRecord(options).status());
    RETURN_IF_ERROR(SnapshotAllShards(drive, boot, store_options));
    ASSIGN_OR_RETURN(adoption.image_, ReadCatalogImage(*drive));
  } else {
    const absl::StatusOr<std::string> moved = drive->Get(kAdoptedPath);
    if (absl::IsNotFound(moved.status())) return std::nullopt;
    RETURN_IF_ERROR(moved.status());
    ASSIGN_OR_RETURN(adoption.image_, UnsealMessage<stored::CatalogImage>(
                                          kAdoptedMagic, *moved, drive->Describe(kAdoptedPath)));
  }
  for (const auto& entry : adoption.image_.entries()) {
    if (entry.key() != layout::kStoreKey) continue;
    ASSIGN_OR_RETURN(adoption.store_,
                     ParseEntry<stored::StoreRecord>({entry.key(), entry.value()}));
  }
  return adoption;
}

absl::Status Adoption::Found(EtcdCatalog& catalog, const ClusterView& view) {
  if (view.cluster.id() == 0) {
    ASSIGN_OR_RETURN(stored::ClusterRecord record, NewClusterRecord(*options_));
    record.set_id(store_.id());
    record.set_adopter(options_->name);
    record.set_recoveries((store_.openings() >> kOpeningsPerRecoveryBits) + 1);
    RETURN_IF_ERROR(catalog
                        .Commit({.expected_revisions = {{layout::kClusterKey, 0}},
                                 .puts = {{layout::kClusterKey, record.SerializeAsString()}}})
                        .status());
    LogInfo(absl::StrFormat("founded cluster '%s' as %d+%d, on this server's store",
                            options_->cluster, record.data_pieces(), record.parity_pieces()));
    return absl::AbortedError("");
  }
  // A formed cluster with this id and a drive that is still a single server's is from a copy of it.
  const bool is_alone = drive_->Open(kCatalogPath).ok();
  if (view.cluster.id() != store_.id() || view.cluster.adopter() != options_->name ||
      (view.cluster.formed() && is_alone)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "etcd has a cluster '%s' already, and the store of a single server in %s can only found a "
        "new one; give another --cluster, and start this server before the others",
        options_->cluster, drive_->Describe("")));
  }
  if (view.cluster.formed()) return absl::OkStatus();
  RETURN_IF_ERROR(ConvertDrive());
  // One at a time, because their revisions define the order of checkpoints.
  std::vector entries(image_.entries().begin(), image_.entries().end());
  std::ranges::sort(entries, {}, &stored::CatalogImage::Entry::revision);
  for (stored::CatalogImage::Entry& entry : entries) {
    if (entry.key() == layout::kStoreKey) continue;
    if (layout::IsShardKey(entry.key())) {
      ASSIGN_OR_RETURN(auto shard, ParseEntry<stored::ShardRecord>({entry.key(), entry.value()}));
      shard.clear_spans();
      entry.set_value(shard.SerializeAsString());
    }
    RETURN_IF_ERROR(catalog.Commit({.puts = {{entry.key(), entry.value()}}}).status());
  }
  return Admission::LabelForCluster(*drive_, store_.id(), options_->name);
}

absl::Status Adoption::ConvertDrive() {
  RETURN_IF_ERROR(drive_->Put(kAdoptedPath, Seal(kAdoptedMagic, image_.SerializeAsString())));
  RETURN_IF_ERROR(drive_->Remove(kCatalogPath));
  RETURN_IF_ERROR(drive_->Remove(DriveLabel{image_.drive_set()}.ToString()));
  RETURN_IF_ERROR(drive_->Remove(kJournalsFolder));
  DriveSet alone(ErasureLayout{}, absl::InfiniteDuration());
  alone.Join(alone.Add(drive_, 1, options_->name), 0);
  ErasureSet pieces(alone);
  return StripeWholeFiles(*drive_, pieces);
}

absl::Status Adoption::Finish() { return drive_->Remove(kAdoptedPath); }

}  // namespace embank
