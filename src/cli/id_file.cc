#include "src/cli/id_file.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "src/client/keys.h"
#include "src/formats/errors.h"
#include "src/formats/line_reader.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::cli {

absl::StatusOr<std::vector<int64_t>> ReadIdFile(const std::string& path, bool are_keys) {
  ASSIGN_OR_RETURN(auto lines, formats::LineReader::Open(path, OpenLocalFile));
  std::vector<int64_t> ids;
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<absl::string_view> line, lines.Next());
    if (!line) return ids;
    int64_t& id = ids.emplace_back();
    if (uint64_t bits = 0; are_keys) {
      // The key would be another than the one that was meant, and its row would stay.
      if (!formats::IsUtf8(*line)) return lines.Wrong("it is not UTF-8; save the file as that");
      id = IdOfKey(*line);
    } else if (absl::SimpleAtoi(*line, &bits)) {
      id = static_cast<int64_t>(bits);
    } else if (!absl::SimpleAtoi(*line, &id)) {
      return lines.Wrong(absl::StrCat(formats::Quoted(*line),
                                      " is not an integer of 64 bits; give one id on each line, or "
                                      "pass --text-tokens for keys"));
    }
  }
}

}  // namespace embank::cli
