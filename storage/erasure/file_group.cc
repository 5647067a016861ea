#include "storage/erasure/file_group.h"

#include <array>

namespace embank {
namespace {

constexpr DriveAccess kWrite = DriveAccess::kWrite;

absl::Status AbortIfRemoved(FileGroup::Kind kind, const absl::Status& outcome) {
  const bool removed = kind == FileGroup::Kind::kRepair && absl::IsNotFound(outcome);
  return removed ? absl::AbortedError(outcome.message()) : outcome;
}

}  // namespace

absl::StatusOr<FileGroup> FileGroup::Start(DriveSet& drives, std::vector<Part> parts, Kind kind) {
  FileGroup group(drives, kind);
  for (const Part& part : parts) group.refs_.push_back(part.ref);
  const auto start = [parts = std::move(parts), kind](Drive& drive,
                                                      size_t place) -> absl::StatusOr<File> {
    const Part& part = parts[place];
    auto writer = kind != Kind::kLog           ? drive.Draft(part.path)
                  : part.recycled_path.empty() ? drive.Create(part.path)
                                               : drive.Recycle(part.recycled_path, part.path);
    RETURN_IF_ERROR(AbortIfRemoved(kind, writer.status()));
    return File{part.piece, CloseInBackground(*std::move(writer))};
  };
  for (absl::StatusOr<File>& file : drives.Gather<File>(group.refs_, kWrite, start)) {
    ASSIGN_OR_RETURN(group.files_->emplace_back(), std::move(file));
  }
  return group;
}

absl::Status FileGroup::Append(Stripe stripe, absl::string_view padding, bool sync) const {
  DriveTask append = [files = files_, stripe = std::move(stripe), padding, sync](Drive&,
                                                                                 size_t place) {
    const auto& [piece, writer] = (*files)[place];
    const std::array<absl::string_view, 3> parts = {stripe.heads[piece], stripe.Run(piece),
                                                    padding};
    return sync ? writer->AppendAndSync(parts) : writer->Append(parts);
  };
  return AllOf(sync ? drives_->RunSyncs(refs_, std::move(append))
                    : drives_->Run(refs_, kWrite, std::move(append)));
}

absl::Status FileGroup::AppendWhole(std::span<const absl::string_view> bytes) const {
  return files_->front().writer->Append(bytes);
}

std::vector<absl::Status> FileGroup::Sync() const {
  return drives_->RunSyncs(refs_, [files = files_, kind = kind_](Drive&, size_t place) {
    return AbortIfRemoved(kind, (*files)[place].writer->Sync());
  });
}

}  // namespace embank
