// What LocalDb adds to RocksDB so that damage to its files is noticed.

#pragma once

#include <rocksdb/file_checksum.h>
#include <rocksdb/listener.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "storage/base/mutex.h"

namespace embank {

// Has RocksDB take the CRC-32C of each table file as it writes it, and keep that in its MANIFEST.
std::shared_ptr<rocksdb::FileChecksumGenFactory> NewFileChecksummer();

// Reads what RocksDB has kept; nothing for a file that was written without the above.
std::optional<uint32_t> ParseFileChecksum(const std::string& kept);

// Whether this is a MANIFEST that consists of whole records with the right checksums. RocksDB
// itself takes some kinds of damage for the end of the file, and opens an earlier state.
bool IsIntactManifest(absl::string_view contents);

// DataLoss: the table file is damaged where RocksDB parses it before it verifies it, which is the
// end of its properties. RocksDB 7.8 would fail an assertion.
absl::Status CheckSafeToOpen(const std::string& table_path);

// Whether an error can only mean that a file is damaged or missing.
inline bool MeansDamage(const rocksdb::Status& status) {
  return status.IsCorruption() || status.IsPathNotFound() || status.IsNotFound();
}

// Follows the compactions of one opening of a database. One that meets a damaged block turns the
// automatic ones off, and leaves the database open for writing.
class CompactionWatch final : public rocksdb::EventListener {
 public:
  // `on_damage` is called on RocksDB's threads, for each failure that MeansDamage.
  explicit CompactionWatch(std::function<void(const rocksdb::Status&)> on_damage)
      : on_damage_(std::move(on_damage)) {}

  // The names of the files that compactions have begun on. It stops collecting them.
  std::set<std::string> TakeInputs() ABSL_LOCKS_EXCLUDED(mu_);
  bool has_stopped_compactions() const { return stopped_; }

  void OnCompactionBegin(rocksdb::DB* db, const rocksdb::CompactionJobInfo& job) override;
  void OnCompactionCompleted(rocksdb::DB* db, const rocksdb::CompactionJobInfo& job) override;
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override;

 private:
  const std::function<void(const rocksdb::Status&)> on_damage_;
  std::atomic<bool> stopped_ = false;
  Mutex mu_;
  std::optional<std::set<std::string>> inputs_ ABSL_GUARDED_BY(mu_) = std::set<std::string>();
};

}  // namespace embank
