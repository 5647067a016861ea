#include "src/shard/journal_span.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "embank/stored/catalog.pb.h"
#include "storage/drive/drive.h"

namespace embank {

JournalSpan JournalSpan::Of(const stored::JournalSpan& saved) {
  return {.journal = saved.journal(),
          .stream = saved.stream(),
          .segment = saved.segment(),
          .after = saved.after(),
          .last = saved.has_last() ? std::optional(saved.last()) : std::nullopt,
          .syncs_always = saved.syncs_always()};
}

void JournalSpan::Save(stored::JournalSpan& saved) const {
  saved.set_journal(journal);
  saved.set_stream(stream);
  saved.set_segment(segment);
  saved.set_after(after);
  if (last) saved.set_last(*last);
  saved.set_syncs_always(syncs_always);
}

std::vector<JournalSpan> SpansOf(const stored::ShardRecord& record) {
  std::vector<JournalSpan> spans;
  spans.reserve(record.spans_size());
  for (const stored::JournalSpan& saved : record.spans()) spans.push_back(JournalSpan::Of(saved));
  return spans;
}

void SetSpans(stored::ShardRecord& record, const std::vector<JournalSpan>& spans) {
  record.clear_spans();
  for (const JournalSpan& span : spans) span.Save(*record.add_spans());
}

std::string JournalPath(uint64_t journal) {
  return absl::StrFormat("%s/%016x", kJournalsFolder, journal);
}

std::optional<uint64_t> JournalNamed(const std::string& name) {
  uint64_t journal = 0;
  if (!absl::SimpleHexAtoi(name, &journal) || !JournalPath(journal).ends_with("/" + name))
    return std::nullopt;
  return journal;
}

}  // namespace embank
