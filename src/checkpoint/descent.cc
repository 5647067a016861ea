#include "src/checkpoint/descent.h"

#include <algorithm>
#include <utility>

#include "src/store/layout.h"

namespace embank {

v1::CheckpointList ListWithDescent(const stored::NamespaceRecord& space,
                                   const std::vector<stored::CheckpointRecord>& checkpoints) {
  const uint64_t own_line = layout::LineOfGeneration(space.uid(), space.generation());
  v1::CheckpointList list;
  uint64_t newest = 0;
  for (const stored::CheckpointRecord& record : checkpoints) {
    v1::CheckpointInfo& info = *list.add_checkpoints() = record.info();
    const auto leads_here = [&](const stored::Ancestry& ancestry) {
      return ancestry.line() == record.line() &&
             std::pair(info.sequence(), info.time_micros()) <=
                 std::pair(ancestry.sequence(), ancestry.time_micros());
    };
    info.set_abandoned(record.line() != own_line &&
                       std::ranges::none_of(space.ancestry(), leads_here));
    if (info.abandoned() || info.sequence() < newest) continue;
    newest = info.sequence();
    list.set_current(info.name());
  }
  return list;
}

void DescendFrom(const stored::CheckpointRecord& restored,
                 const std::vector<stored::CheckpointRecord>& kept, stored::NamespaceRecord& next) {
  stored::Ancestry& parent = *next.add_ancestry();
  parent.set_line(restored.line());
  parent.set_sequence(restored.info().sequence());
  parent.set_time_micros(restored.info().time_micros());
  for (const stored::Ancestry& earlier : restored.ancestry()) {
    if (std::ranges::count(kept, earlier.line(), &stored::CheckpointRecord::line) > 0)
      *next.add_ancestry() = earlier;
  }
  next.set_last_sequence(restored.info().sequence());
}

}  // namespace embank
