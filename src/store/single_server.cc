#include "src/store/single_server.h"

#include <atomic>

#include "absl/strings/str_format.h"
#include "src/store/layout.h"
#include "src/store/namespace.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// A writer number has the count of the store's openings in its high bits, and a counter in this
// many low bits.
constexpr int kWriterCountBits = 40;

class SingleServer final : public Cluster {
 public:
  SingleServer(Catalog& catalog, const stored::StoreRecord& record)
      : catalog_(catalog), id_(record.id()), last_writer_(record.openings() << kWriterCountBits) {}

  bool assigns_shards() const override { return false; }
  absl::Status CheckLease() const override { return absl::OkStatus(); }
  absl::Status Refresh() override { return absl::OkStatus(); }
  absl::StatusOr<CatalogListing> ReadCatalog() override {
    RETURN_IF_ERROR(catalog_.ResolvePending());
    ASSIGN_OR_RETURN(auto entries, catalog_.List(""));
    return CatalogListing{std::move(entries)};
  }
  absl::Status Announce() override { return absl::OkStatus(); }
  absl::Status AwaitClosedShards(absl::Duration /*timeout*/) override { return absl::OkStatus(); }
  absl::StatusOr<std::vector<Share>> Locate(const stored::NamespaceRecord& /*space*/,
                                            Owner::Shards /*shards*/) override {
    return absl::UnavailableError("there is no other server that could have a shard");
  }
  absl::Status RemoveOldCopiesElsewhere(const stored::NamespaceRecord& /*space*/,
                                        Owner::Shards /*shards*/) override {
    return absl::OkStatus();
  }
  absl::StatusOr<Lock> LockNamespace(const std::string& /*name*/) override { return Lock(); }
  uint64_t session() const override { return 0; }
  bool IsLive(uint64_t /*session*/) const override { return false; }
  uint64_t id() const override { return id_; }
  absl::StatusOr<uint64_t> NewWriterNumber() override { return ++last_writer_; }
  bool MayHaveIssued(uint64_t writer) const override { return writer <= last_writer_; }
  uint32_t servers() const override { return 1; }
  bool HasSuccessors() const override { return false; }

 private:
  Catalog& catalog_;
  const uint64_t id_;
  std::atomic<uint64_t> last_writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Cluster>> OpenSingleServer(Catalog& catalog) {
  ASSIGN_OR_RETURN(const Catalog::Entry entry, catalog.Get(layout::kStoreKey));
  ASSIGN_OR_RETURN(auto record, ParseEntry<stored::StoreRecord>(entry));
  if (entry.revision == 0) {
    record.set_id(NewUid());
    LogWarning(absl::StrFormat(
        "founding a new, empty store with id %016x, as the drives hold none; if there should be "
        "one, stop the server and check that its disks are mounted",
        record.id()));
  }
  record.set_openings(record.openings() + 1);
  RETURN_IF_ERROR(catalog
                      .Commit({.expected_revisions = {{layout::kStoreKey, entry.revision}},
                               .puts = {{layout::kStoreKey, record.SerializeAsString()}}})
                      .status());
  return std::make_unique<SingleServer>(catalog, record);
}

}  // namespace embank
