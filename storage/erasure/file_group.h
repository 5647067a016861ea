// The files of one object's pieces, each on a drive of its own, written in step.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "storage/erasure/drive_set.h"
#include "storage/erasure/erasure_code.h"

namespace embank {

// A drive that fails a call is left out. One thread may append while another syncs.
class FileGroup {
 public:
  struct Part {
    DriveRef ref;
    int piece = 0;
    std::string path;
    std::string recycled_path;  // Optional, for a log; see Drive::Recycle.
  };

  enum class Kind : uint8_t {
    kLog,    // See Drive::Create.
    kDraft,  // See Drive::Draft.
    // A draft for a file that its owner may remove meanwhile. The call then fails with Aborted, and
    // the drive stays in use.
    kRepair,
  };

  // Fails unless every file could be started. `drives` outlives the group's use.
  static absl::StatusOr<FileGroup> Start(DriveSet& drives, std::vector<Part> parts, Kind kind);

  // Adds its head, its run and `padding` to each file, and with `sync` syncs it. Fails unless all
  // of them took it. `padding` must stay valid for good.
  absl::Status Append(Stripe stripe, absl::string_view padding = "", bool sync = false) const;
  // Adds these bytes, without a copy, to the one file of a group that is not striped.
  absl::Status AppendWhole(std::span<const absl::string_view> bytes) const;
  // FileWriter::ExpectSyncs for that file.
  void ExpectSyncs() const { files_->front().writer->ExpectSyncs(); }

  // How the sync of each file went.
  std::vector<absl::Status> Sync() const;

  bool is_striped() const { return drives_->policy().stripes_data; }

 private:
  struct File {
    int piece = 0;
    std::shared_ptr<FileWriter> writer;
  };

  FileGroup(DriveSet& drives, Kind kind) : drives_(&drives), kind_(kind) {}

  DriveSet* drives_;
  Kind kind_;
  DriveRefs refs_;
  std::shared_ptr<std::vector<File>> files_ = std::make_shared<std::vector<File>>();
};

}  // namespace embank
