#include "storage/journal/stream_ends.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace embank {
namespace {

std::string PrefixOf(uint32_t stream) { return absl::StrCat("end-", stream, "-"); }

}  // namespace

absl::Status WriteStreamEnd(DriveSet& drives, const std::string& folder, uint32_t stream,
                            uint64_t last) {
  const std::string path = absl::StrCat(folder, "/", PrefixOf(stream), last);
  return drives.Write(folder, [&](const DriveSet::Choice& choice) {
    return AllOf(
        drives.RunSyncs(choice.refs, [path](Drive& drive, size_t) { return drive.Put(path, ""); }));
  });
}

std::map<uint32_t, uint64_t> ReadStreamEnds(DriveSet& drives, const std::string& folder) {
  std::map<uint32_t, uint64_t> ends;
  for (const auto& names : drives.Gather<std::vector<std::string>>(
           drives.All(), DriveAccess::kRead,
           [folder](Drive& drive, size_t) { return drive.List(folder); })) {
    for (const std::string& name : names.value_or(std::vector<std::string>())) {
      const std::vector<absl::string_view> parts = absl::StrSplit(name, '-');
      uint32_t stream = 0;
      uint64_t last = 0;
      if (parts.size() == 3 && absl::SimpleAtoi(parts[1], &stream) &&
          absl::SimpleAtoi(parts[2], &last) && name.starts_with(PrefixOf(stream)))
        ends[stream] = last;
    }
  }
  return ends;
}

absl::Status RemoveStreamEnd(DriveSet& drives, const std::string& folder, uint32_t stream) {
  return drives.RemoveIf(folder, [prefix = PrefixOf(stream)](const std::string& name) {
    return name.starts_with(prefix);
  });
}

}  // namespace embank
