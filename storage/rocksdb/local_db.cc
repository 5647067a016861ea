#include "storage/rocksdb/local_db.h"

#include <rocksdb/cache.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/sst_file_reader.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/unique_id.h>

#include <algorithm>
#include <array>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "storage/base/background_pause.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/invariant.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "storage/rocksdb/db_checks.h"
#include "storage/rocksdb/db_options.h"
#include "storage/rocksdb/rocksdb_versions.h"

namespace embank {
namespace {

// Every key of a MultiGet pins a block until the call's results are released.
constexpr size_t kKeysPerRead = 128;
// A seek costs about as much as this many steps to the next key.
constexpr int kStepsPerSeek = 16;
// Ingestion bypasses RocksDB's own write stalls, so AwaitCompaction keeps this bound.
constexpr int kMostUncompactedFiles = 16;

rocksdb::Slice ToSlice(absl::string_view bytes) { return {bytes.data(), bytes.size()}; }
absl::string_view ToView(const rocksdb::Slice& slice) { return {slice.data(), slice.size()}; }

absl::Status ToStatus(const rocksdb::Status& status, absl::string_view where) {
  if (status.ok()) return absl::OkStatus();
  const std::string message = absl::StrCat("RocksDB in ", where, ": ", status.ToString());
  if (status.IsNoSpace()) {
    return absl::ResourceExhaustedError(message + "; the disk is full, so free space on it");
  }
  return status.IsCorruption() ? absl::DataLossError(message) : absl::UnavailableError(message);
}

absl::StatusOr<std::string> IdentityIn(const rocksdb::TableProperties& properties,
                                       const std::string& path) {
  std::string id;
  RETURN_IF_ERROR(ToStatus(rocksdb::GetExtendedUniqueIdFromTableProperties(properties, &id), path));
  return absl::BytesToHexString(id);
}

LocalDb::TableFiles TablesOf(rocksdb::DB& db) {
  std::vector<rocksdb::LiveFileMetaData> live;
  db.GetLiveFilesMetaData(&live);
  LocalDb::TableFiles tables;
  for (const rocksdb::LiveFileMetaData& file : live) {
    tables[file.relative_filename] = {file.size, ParseFileChecksum(file.file_checksum)};
  }
  return tables;
}

// Those of the `older` files that are left, with the oldest contents first. There are none if
// RocksDB may begin a compaction, which could choose a file while that is being removed.
std::vector<std::string> RemovableFiles(rocksdb::DB& db, const LocalDb::TableFiles& older) {
  rocksdb::ColumnFamilyMetaData family;
  db.GetColumnFamilyMetaData(&family);
  std::vector<std::string> names;
  size_t runs = 0;
  for (const rocksdb::LevelMetaData& level : family.levels) {
    runs += level.level == 0 ? level.files.size() : std::min<size_t>(level.files.size(), 1);
    for (const rocksdb::SstFileMetaData& file : level.files) {
      if (older.contains(file.relative_filename)) names.push_back(file.relative_filename);
    }
  }
  if (runs >= kRunsToCompact) return {};
  std::ranges::reverse(names);
  return names;
}

class FileBatch final : public LocalDb::Batch {
 public:
  FileBatch(rocksdb::SstFileWriter& writer, absl::string_view folder)
      : writer_(writer), folder_(folder) {}

  absl::Status Put(absl::string_view key, absl::string_view value) override {
    empty_ = false;
    return ToStatus(writer_.Put(ToSlice(key), ToSlice(value)), folder_);
  }
  absl::Status Erase(absl::string_view key) override {
    empty_ = false;
    return ToStatus(writer_.Delete(ToSlice(key)), folder_);
  }
  absl::Status EraseRange(absl::string_view begin, absl::string_view end) override {
    empty_ = false;
    return ToStatus(writer_.DeleteRange(ToSlice(begin), ToSlice(end)), folder_);
  }

  bool empty() const { return empty_; }

 private:
  rocksdb::SstFileWriter& writer_;
  absl::string_view folder_;
  bool empty_ = true;
};

}  // namespace

BlockCache::BlockCache(uint64_t capacity_bytes) {
  rocksdb::LRUCacheOptions options;
  options.capacity = capacity_bytes;
  options.high_pri_pool_ratio = 0.8;  // For indexes and filters; hot rows have their own cache.
  cache_ = rocksdb::NewLRUCache(options);
}

uint64_t BlockCache::used_bytes() const { return cache_->GetUsage(); }

LocalDb::LocalDb(std::string folder, const BlockCache& cache, BackgroundPause* pause)
    : folder_(std::move(folder)), pause_(pause), options_(MakeOptions(cache.cache_, pause)) {}

LocalDb::~LocalDb() { Close(); }

absl::StatusOr<std::unique_ptr<LocalDb>> LocalDb::Open(std::string folder, const BlockCache& cache,
                                                       const std::set<std::string>& tables,
                                                       BackgroundPause* pause) {
  RETURN_IF_ERROR(MakeLocalFolder(folder));
  std::unique_ptr<LocalDb> db(new LocalDb(std::move(folder), cache, pause));
  rocksdb::Options options = *db->options_;
  db->defers_compactions_ = options.disable_auto_compactions = tables.size() >= kRunsToCompact;
  RETURN_IF_ERROR(db->Start(options, tables));
  return db;
}

absl::Status LocalDb::Start(rocksdb::Options options, const std::set<std::string>& tables) {
  const MutexLock lock(&mu_);
  watch_ = std::make_shared<CompactionWatch>(
      [this](const rocksdb::Status& status) { OfReading(status).IgnoreError(); });
  options.listeners.push_back(watch_);
  const rocksdb::Status opened = OpenRocksDb(options, folder_, db_);
  // A damaged MANIFEST can also name files that do not exist.
  if (opened.IsPathNotFound()) return absl::DataLossError(ToStatus(opened, folder_).message());
  RETURN_IF_ERROR(ToStatus(opened, folder_));
  const TableFiles live = TablesOf(*db_);
  const std::set<std::string> compacted = watch_->TakeInputs();
  for (const std::string& name : tables) {
    if (live.contains(name) || compacted.contains(name)) continue;
    db_.reset();
    return absl::DataLossError(absl::StrCat("RocksDB in ", folder_, " has lost its file ", name));
  }
  return absl::OkStatus();
}

absl::Status LocalDb::Reopen() {
  const BackgroundPause::Suspension waiting(pause_);
  // A failed ingestion removes its file, but may leave the record of it in the MANIFEST. RocksDB
  // then has to step back to the last state that has all its files. That is the present state,
  // unless one of its files is missing or damaged, so Start checks that they are all still there.
  {
    const ReaderMutexLock lock(&mu_);
    if (db_) {
      db_->DisableFileDeletions().PermitUncheckedError();
      rocksdb::CancelAllBackgroundWork(db_.get(), /*wait=*/true);
      tables_at_closing_.clear();
      for (const auto& [name, file] : TablesOf(*db_)) tables_at_closing_.insert(name);
      tables_at_closing_.erase(maybe_removed_);
    }
  }
  Close();
  rocksdb::Options options = *options_;
  options.best_efforts_recovery = true;
  options.create_if_missing = false;
  absl::Status started = Start(options, tables_at_closing_);
  return absl::IsDataLoss(started) ? NoteDamage(started.message()) : started;
}

absl::Status LocalDb::damage() const {
  const MutexLock lock(&damage_mu_);
  return damage_;
}

absl::Status LocalDb::NoteDamage(absl::string_view detail) const {
  const MutexLock lock(&damage_mu_);
  if (damage_.ok()) LogWarning(absl::StrCat("a working copy is damaged: ", detail));
  damage_.Update(absl::DataLossError(detail));
  return absl::UnavailableError(
      absl::StrCat("a working copy is damaged, and has to be rebuilt (", detail, "); try again"));
}

absl::Status LocalDb::OfReading(const rocksdb::Status& status) const {
  absl::Status converted = ToStatus(status, folder_);
  // The files are open, so an I/O error is that of a bad sector.
  return MeansDamage(status) || status.IsIOError() ? NoteDamage(converted.message()) : converted;
}

absl::Status LocalDb::OfWriting(const rocksdb::Status& status) const {
  return MeansDamage(status) ? OfReading(status) : ToStatus(status, folder_);
}

bool LocalDb::IsIntactMetadata(absl::string_view name, absl::string_view contents) {
  return !absl::StartsWith(name, "MANIFEST") || IsIntactManifest(contents);
}

absl::StatusOr<std::string> LocalDb::IdentityOf(const std::string& table_path) {
  RETURN_IF_ERROR(CheckSafeToOpen(table_path));
  rocksdb::SstFileReader reader(UncachedOptions());
  RETURN_IF_ERROR(ToStatus(reader.Open(table_path), table_path));
  return IdentityIn(*reader.GetTableProperties(), table_path);
}

absl::Status LocalDb::VerifyTable(const std::string& table_path) {
  // VerifyChecksum passes over the filters, which opening reads only into a cache that lacks them.
  rocksdb::SstFileReader reader(*MakeOptions(rocksdb::NewLRUCache(kMiB)));
  RETURN_IF_ERROR(ToStatus(reader.Open(table_path), table_path));
  return ToStatus(reader.VerifyChecksum(), table_path);
}

absl::Status LocalDb::SeekThrough(const std::string& table_path, Seeker next) {
  rocksdb::SstFileReader reader(*MakeOptions(rocksdb::NewLRUCache(kMiB)));
  RETURN_IF_ERROR(ToStatus(reader.Open(table_path), table_path));
  const std::unique_ptr<rocksdb::Iterator> it(
      reader.NewIterator(ReadingOptions(/*fill_cache=*/true)));
  for (it->SeekToFirst(); it->Valid();) it->Seek(next({it->key().data(), it->key().size()}));
  return ToStatus(it->status(), table_path);
}

absl::Status LocalDb::CheckOpen() const {
  return db_ ? absl::OkStatus()
             : absl::UnavailableError(absl::StrCat("RocksDB in ", folder_, " is not open"));
}

absl::Status LocalDb::Get(std::span<const absl::string_view> keys, Found found) const {
  const ReaderMutexLock lock(&mu_);
  RETURN_IF_ERROR(CheckOpen());
  const rocksdb::ReadOptions options = ReadingOptions(/*fill_cache=*/true);
  std::array<rocksdb::Slice, kKeysPerRead> slices;
  std::array<rocksdb::PinnableSlice, kKeysPerRead> values;
  std::array<rocksdb::Status, kKeysPerRead> statuses;
  for (size_t start = 0; start < keys.size(); start += kKeysPerRead) {
    const size_t count = std::min(kKeysPerRead, keys.size() - start);
    std::ranges::transform(keys.subspan(start, count), slices.begin(), ToSlice);
    db_->MultiGet(options, db_->DefaultColumnFamily(), count, slices.data(), values.data(),
                  statuses.data(), /*sorted_input=*/true);
    for (size_t i = 0; i < count; ++i) {
      if (statuses[i].IsNotFound()) continue;
      RETURN_IF_ERROR(OfReading(statuses[i]));
      found(start + i, ToView(values[i]));
      values[i].Reset();
    }
  }
  return absl::OkStatus();
}

absl::Status LocalDb::GetRun(std::span<const absl::string_view> keys, Found found) const {
  const ReaderMutexLock lock(&mu_);
  RETURN_IF_ERROR(CheckOpen());
  rocksdb::ReadOptions options = ReadingOptions(/*fill_cache=*/false);
  const std::unique_ptr<rocksdb::Iterator> it(db_->NewIterator(options));
  for (size_t i = 0; i < keys.size(); ++i) {
    const rocksdb::Slice key = ToSlice(keys[i]);
    const auto behind = [&] { return it->Valid() && it->key().compare(key) < 0; };
    for (int steps = 0; steps < kStepsPerSeek && behind(); ++steps) it->Next();
    if (i == 0 || behind()) it->Seek(key);
    if (!it->Valid()) break;
    if (it->key() == key) found(i, ToView(it->value()));
  }
  return OfReading(it->status());
}

absl::Status LocalDb::Scan(
    absl::string_view begin, absl::string_view end, size_t limit,
    absl::FunctionRef<absl::Status(absl::string_view, absl::string_view)> visit) const {
  const ReaderMutexLock lock(&mu_);
  RETURN_IF_ERROR(CheckOpen());
  const rocksdb::Slice upper_bound = ToSlice(end);
  rocksdb::ReadOptions options = ReadingOptions(/*fill_cache=*/false);
  options.iterate_upper_bound = &upper_bound;
  const std::unique_ptr<rocksdb::Iterator> it(db_->NewIterator(options));
  for (it->Seek(ToSlice(begin)); limit > 0 && it->Valid(); it->Next(), --limit) {
    RETURN_IF_ERROR(visit(ToView(it->key()), ToView(it->value())));
  }
  return OfReading(it->status());
}

absl::Status LocalDb::Write(absl::FunctionRef<absl::Status(Batch&)> fill, WriteHints hints) {
  StartCompacting();
  const std::string path = folder_ + "/incoming";
  // A leftover may be a hard link to a live file, which must not be written through.
  RETURN_IF_ERROR(RemoveLocal(path));
  const absl::Cleanup remove = [&] { RemoveLocal(path).IgnoreError(); };
  rocksdb::ExternalSstFileInfo written;
  {
    bool direct = hints.stays_unread && may_write_directly_;
    auto writer = NewFileWriter(*options_, direct);
    rocksdb::Status opened = writer->Open(path);
    // Not every file system has O_DIRECT.
    if (!opened.ok() && std::exchange(direct, false))
      opened = (writer = NewFileWriter(*options_, direct))->Open(path);
    RETURN_IF_ERROR(OfWriting(opened));
    FileBatch batch(*writer, folder_);
    absl::Status filled = fill(batch);
    if (filled.ok() && !batch.empty()) filled = ToStatus(writer->Finish(&written), folder_);
    // Some refuse only the writes.
    if (direct && absl::IsUnavailable(filled)) may_write_directly_ = false;
    if (!filled.ok() || batch.empty()) return filled;
  }
  // RocksDB cannot resume after every error. Reopening takes reads away if it fails, so it waits
  // until now, when the disk has just taken a whole file.
  if (needs_reopening_ && pins_ > 0) {
    return absl::UnavailableError(absl::StrCat(
        "RocksDB in ", folder_,
        " has to be reopened after a failed write, once its snapshot is stored; try again"));
  }
  if (needs_reopening_) RETURN_IF_ERROR(Reopen());
  absl::Status ingested =
      Ingest(path, written.file_checksum, written.file_checksum_func_name, hints.replaces_all);
  needs_reopening_ = !ingested.ok();
  return ingested;
}

absl::Status LocalDb::Ingest(const std::string& path, const std::string& checksum,
                             const std::string& checksum_name, bool replaces_all) {
  const ReaderMutexLock lock(&mu_);
  RETURN_IF_ERROR(CheckOpen());
  rocksdb::IngestExternalFileArg file{.column_family = db_->DefaultColumnFamily(),
                                      .external_files = {path},
                                      .files_checksums = {checksum},
                                      .files_checksum_func_names = {checksum_name}};
  file.options.move_files = true;
  file.options.write_global_seqno = false;    // Keeps the file's bytes as they were written.
  file.options.verify_file_checksum = false;  // A snapshot does that, when it stores the file.
  // While a snapshot exists the file goes to level 0 with a new sequence number, as a flush
  // would, and not to a level that a running compaction is about to fill.
  const rocksdb::ManagedSnapshot snapshot(db_.get());
  const TableFiles older = replaces_all ? TablesOf(*db_) : TableFiles();
  RETURN_IF_ERROR(OfWriting(db_->IngestExternalFiles({file})));
  return RemoveReplaced(older);
}

absl::Status LocalDb::RemoveReplaced(const TableFiles& older) {
  if (older.empty() || !compaction_mu_.TryLock()) return absl::OkStatus();
  rocksdb::Status removed;
  for (const std::string& name : RemovableFiles(*db_, older)) {
    removed = RemoveOldestFile(*db_, name);
    if (removed.ok()) continue;
    maybe_removed_ = name;
    break;
  }
  compaction_mu_.Unlock();
  // A compaction has got there first, and leaves what it makes to the next.
  return removed.IsInvalidArgument() ? absl::OkStatus() : OfWriting(removed);
}

void LocalDb::StartCompacting() {
  const ReaderMutexLock lock(&mu_);
  // After a failure the next call tries again.
  if (db_ && !watch_->has_stopped_compactions() && defers_compactions_.exchange(false))
    defers_compactions_ = !db_->EnableAutoCompaction({db_->DefaultColumnFamily()}).ok();
}

void LocalDb::AwaitCompaction() {
  StartCompacting();
  const auto crowded = [&] {
    const ReaderMutexLock lock(&mu_);
    std::string text;
    int files = 0;
    return db_ && !watch_->has_stopped_compactions() && damage().ok() &&
           db_->GetProperty("rocksdb.num-files-at-level0", &text) &&
           absl::SimpleAtoi(text, &files) && files >= kMostUncompactedFiles;
  };
  if (!crowded()) return;
  const BackgroundPause::Suspension waiting(pause_);
  const absl::Time deadline = Now() + absl::Seconds(5);
  while (crowded() && Now() < deadline) Sleep(absl::Milliseconds(5));
}

absl::Status LocalDb::Compact() {
  const BackgroundPause::Suspension waiting(pause_);
  const ReaderMutexLock lock(&mu_);
  RETURN_IF_ERROR(CheckOpen());
  const ReaderMutexLock compacting(&compaction_mu_);
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  return OfWriting(db_->CompactRange(options, nullptr, nullptr));
}

absl::StatusOr<LocalDb::Files> LocalDb::PinFiles() {
  const ReaderMutexLock lock(&mu_);
  RETURN_IF_ERROR(CheckOpen());
  rocksdb::DB& db = *db_;
  RETURN_IF_ERROR(ToStatus(db.DisableFileDeletions(), folder_));
  const absl::Cleanup allow_deletions = [&] {
    UndoDisableFileDeletions(db).PermitUncheckedError();
  };
  while (true) {
    ASSIGN_OR_RETURN(Files files, ListFiles());
    // An iterator keeps just the files that it may read. With deletions disabled, all that later
    // compactions replace would pile up too.
    ++pins_;
    files.pin = {db.NewIterator(ReadingOptions(/*fill_cache=*/false)),
                 [this](rocksdb::Iterator* it) {
                   delete it;
                   --pins_;
                 }};
    // RocksDB has these in memory, so no damage to the files since their opening can touch them.
    rocksdb::TablePropertiesCollection properties;
    RETURN_IF_ERROR(OfWriting(db.GetPropertiesOfAllTables(&properties)));
    size_t matched = 0;
    for (const auto& [path, found] : properties) {
      const auto table = files.tables.find(path.substr(path.rfind('/') + 1));
      if (table == files.tables.end()) continue;
      ASSIGN_OR_RETURN(table->second.identity, IdentityIn(*found, path));
      ++matched;
    }
    // Otherwise a compaction has ended in between.
    if (matched == files.tables.size() && matched == properties.size()) return files;
  }
}

absl::StatusOr<LocalDb::Files> LocalDb::ListFiles() const {
  Files files;
  rocksdb::LiveFilesStorageInfoOptions options;
  options.wal_size_for_flush = std::numeric_limits<uint64_t>::max();  // There is nothing to flush.
  options.include_checksum_info = true;
  std::vector<rocksdb::LiveFileStorageInfo> live;
  RETURN_IF_ERROR(OfWriting(db_->GetLiveFilesStorageInfo(options, &live)));

  for (const rocksdb::LiveFileStorageInfo& file : live) {
    const std::string& name = file.relative_filename;
    if (file.file_type == rocksdb::kTableFile) {
      files.tables[name] = {file.size, ParseFileChecksum(file.file_checksum)};
    } else if (file.file_type == rocksdb::kCurrentFile) {
      files.metadata[name] = file.replacement_contents;
    } else if (file.file_type == rocksdb::kDescriptorFile) {
      // The MANIFEST goes on growing; only this much of it describes these files.
      const std::string path = absl::StrCat(folder_, "/", name);
      const auto manifest = OpenLocalFile(path);
      if (!absl::IsNotFound(manifest.status())) RETURN_IF_ERROR(manifest.status());
      std::string& contents = files.metadata[name] = std::string(file.size, '\0');
      if (!manifest.ok() || !(*manifest)->Read(0, contents).ok() || !IsIntactManifest(contents))
        return NoteDamage(path + " is damaged or missing");
    }
  }
  return files;
}

LocalDb::TableFiles LocalDb::tables() const {
  const ReaderMutexLock lock(&mu_);
  return db_ ? TablesOf(*db_) : TableFiles();
}

uint64_t LocalDb::version() const {
  const ReaderMutexLock lock(&mu_);
  uint64_t version = 0;
  if (db_) db_->GetIntProperty(rocksdb::DB::Properties::kCurrentSuperVersionNumber, &version);
  return version;
}

uint64_t LocalDb::bytes() const {
  const ReaderMutexLock lock(&mu_);
  uint64_t bytes = 0;
  if (db_) db_->GetIntProperty(rocksdb::DB::Properties::kLiveSstFilesSize, &bytes);
  return bytes;
}

void LocalDb::StopCompacting() {
  const ReaderMutexLock lock(&mu_);
  if (db_) db_->DisableManualCompaction();
}

void LocalDb::Close() {
  EMBANK_INVARIANT(pins_ == 0, "RocksDB in ", folder_, " is closed with its files pinned");
  const BackgroundPause::Suspension waiting(pause_);
  StopCompacting();
  const MutexLock lock(&mu_);
  db_.reset();
}

}  // namespace embank
