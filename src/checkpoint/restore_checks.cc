#include "src/checkpoint/restore_checks.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <set>

#include "src/store/store.h"
#include "src/table/limits.h"
#include "storage/base/checksum.h"
#include "storage/base/status.h"
#include "storage/rocksdb/local_db.h"
#include "storage/rocksdb/stored_db.h"

namespace embank {
namespace {

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder == nullptr || *folder == '\0' ? "/tmp" : folder;
}

std::string PathOfDescriptor(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

// The scratch file has no name, so nothing is left behind if the command is killed.
absl::StatusOr<Descriptor> NewScratchFile() {
  std::string name = TemporaryFolder() + "/embank-XXXXXX";
  int fd = mkostemp(name.data(), O_CLOEXEC);
  if (fd >= 0) {
    unlink(name.c_str());
  } else {
    fd = memfd_create("embank", MFD_CLOEXEC);
  }
  if (fd < 0) return FileError("create a file in", TemporaryFolder(), errno);
  absl::StatusOr<Descriptor> scratch = Descriptor::Open(PathOfDescriptor(fd), O_WRONLY);
  close(fd);
  return scratch;
}

absl::Status CheckTableState(const stored::CheckpointRecord& record,
                             const stored::TableState& state) {
  ASSIGN_OR_RETURN(const auto table, Table::Parse(state.table(), state.definition()));
  const auto listed =
      std::ranges::find(record.tables(), state.table(), &stored::TableRecord::number);
  if (listed == record.tables().end()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto entry, TableEntry::Make(*listed));
  // A shard sizes its rows by the manifest and the optimizer sizes them by the record, so the two
  // must agree.
  if (table->floats_per_row() == entry->table->floats_per_row() &&
      table->packing().words() == entry->table->packing().words())
    return absl::OkStatus();
  return absl::DataLossError(TableLabel(table->name()) + " has another width than in the record");
}

absl::Status AsDamage(const absl::Status& status) {
  return status.ok() ? status : absl::DataLossError(status.message());
}

}  // namespace

absl::Status CheckRecord(const stored::CheckpointRecord& record) {
  bool valid = !record.manifests().empty() &&
               std::cmp_less_equal(record.manifests_size(), kMaxShards) &&
               std::cmp_less_equal(record.tables_size(), kMaxTablesPerNamespace) &&
               record.last_table_number() < kMaxTableNumber;
  std::set<std::string> names;
  uint32_t previous = 0;
  for (const stored::TableRecord& table : record.tables()) {
    RETURN_IF_ERROR(AsDamage(TableEntry::Make(table).status()));
    valid = valid && !table.is_draft() && names.insert(table.definition().name()).second &&
            std::exchange(previous, table.number()) < table.number() &&
            previous <= record.last_table_number();
  }
  for (const std::string& manifest : record.manifests())
    RETURN_IF_ERROR(AsDamage(CheckPathName("manifest", manifest, kMaxCheckpointNameBytes)));
  if (!record.job_folder().empty())
    RETURN_IF_ERROR(
        AsDamage(CheckPathName("folder", record.job_folder(), kMaxCheckpointNameBytes)));
  valid = valid && record.job_folder().empty() == record.info().files().empty();
  return valid ? absl::OkStatus() : absl::DataLossError("its shards or tables are not valid");
}

absl::Status CheckManifest(const stored::CheckpointRecord& record, int index,
                           const stored::SnapshotManifest& manifest) {
  const bool is_of_job = index == record.manifests_size();
  for (const auto& file : manifest.files()) {
    RETURN_IF_ERROR(AsDamage(CheckPathName("file", file.stored_name(), kMaxCheckpointNameBytes)));
    if (file.is_job_part() != is_of_job || (is_of_job && file.bytes() > kMaxJobFilePartBytes))
      return absl::DataLossError(absl::StrCat("its file ", file.stored_name(), " is out of place"));
  }
  if (is_of_job) return absl::OkStatus();
  for (const stored::TableState& state : manifest.tables())
    RETURN_IF_ERROR(AsDamage(CheckTableState(record, state)));
  for (const auto& [name, contents] : manifest.metadata_files()) {
    if (!LocalDb::IsIntactMetadata(name, contents))
      return absl::DataLossError(absl::StrCat("RocksDB's ", name, " in it is damaged"));
  }
  std::map<std::string, uint64_t> listed;
  for (const auto& file : manifest.files()) listed[file.local_name()] = file.bytes();
  // A shard that has never had a snapshot has no database.
  if (listed.empty() && manifest.metadata_files().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto needed, TableFilesNamedBy({manifest.metadata_files().begin(),
                                                         manifest.metadata_files().end()}));
  if (needed == listed) return absl::OkStatus();
  return absl::DataLossError("RocksDB's MANIFEST in it names other row files than it does");
}

absl::StatusOr<RowFileCheck> RowFileCheck::Begin(const stored::SnapshotManifest::File& file) {
  ASSIGN_OR_RETURN(Descriptor scratch, NewScratchFile());
  return RowFileCheck(file, std::move(scratch));
}

absl::Status RowFileCheck::Append(absl::string_view bytes) {
  bytes_ += bytes.size();
  checksum_ = Crc32c(bytes, checksum_);
  while (!bytes.empty() && !file_.is_job_part()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(scratch_.get(), bytes.data(), bytes.size()));
    if (written < 0) {
      return Annotate(FileError("write to", TemporaryFolder(), errno),
                      absl::StrCat("checking a row file needs ", HumanBytes(file_.bytes()),
                                   " in the folder that TMPDIR names"));
    }
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status RowFileCheck::Finish() const {
  if (bytes_ != file_.bytes() || checksum_ != file_.checksum())
    return absl::DataLossError("its checksum is not the one in the manifest");
  if (file_.is_job_part()) return absl::OkStatus();
  const std::string path = PathOfDescriptor(scratch_.get());
  absl::Status verified = LocalDb::VerifyTable(path);
  // RocksDB has several codes for a file that it cannot make sense of. The bytes are known to be
  // the stored ones, so any of them is damage, unless the scratch file is what cannot be read.
  if (!verified.ok()) {
    ASSIGN_OR_RETURN(const auto scratch, OpenLocalFile(path));
    RETURN_IF_ERROR(ReadInParts(*scratch, [](absl::string_view) { return absl::OkStatus(); }));
    return absl::DataLossError("a block of it is wrong, and was so when the server stored it");
  }
  ASSIGN_OR_RETURN(const std::string identity, LocalDb::IdentityOf(path));
  if (identity == file_.identity()) return absl::OkStatus();
  return absl::DataLossError("it is another file than the manifest names");
}

}  // namespace embank
