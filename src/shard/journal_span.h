// Where in a server's journal the entries of a shard are.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace embank {
namespace stored {
class JournalSpan;
class ShardRecord;
}  // namespace stored

// stored::JournalSpan describes the fields.
struct JournalSpan {
  static JournalSpan Of(const stored::JournalSpan& saved);
  void Save(stored::JournalSpan& saved) const;

  uint64_t journal = 0;
  uint32_t stream = 0;
  uint64_t segment = 0;
  uint64_t after = 0;
  std::optional<uint64_t> last;
  bool syncs_always = false;
};

std::vector<JournalSpan> SpansOf(const stored::ShardRecord& record);
void SetSpans(stored::ShardRecord& record, const std::vector<JournalSpan>& spans);

// A journal's folder on the drives, and in a cluster the key of its stored::JournalRecord.
std::string JournalPath(uint64_t journal);
// The journal's id, from the last part of that path. nullopt for any other name.
std::optional<uint64_t> JournalNamed(const std::string& name);

}  // namespace embank
