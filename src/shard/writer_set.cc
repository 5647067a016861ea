#include "src/shard/writer_set.h"

#include <algorithm>

#include "embank/stored/shard.pb.h"

namespace embank {

WriterSet::Verdict WriterSet::Classify(RequestId request) const {
  const auto known = by_number_.find(request.writer);
  if (known == by_number_.end()) {
    return request.writer <= highest_forgotten_ ? Verdict::kForgotten : Verdict::kNew;
  }
  return request.sequence <= known->second->sequence ? Verdict::kDuplicate : Verdict::kNew;
}

bool WriterSet::Contradicts(RequestId request, uint64_t digest) const {
  const auto known = by_number_.find(request.writer);
  if (known == by_number_.end()) return false;
  const Last& last = *known->second;
  return last.sequence == request.sequence && digest != 0 && last.digest != 0 &&
         last.digest != digest;
}

void WriterSet::Record(RequestId request, uint64_t digest) {
  Last last{request, digest};
  const auto [entry, added] = by_number_.try_emplace(request.writer);
  if (!added) {
    // A request that its writer has given up may be committed after a later one.
    if (entry->second->sequence > request.sequence) last = *entry->second;
    by_activity_.erase(entry->second);
  }
  entry->second = by_activity_.insert(by_activity_.end(), last);
  if (by_activity_.size() > kCapacity) {
    highest_forgotten_ = std::max(highest_forgotten_, by_activity_.front().writer);
    by_number_.erase(by_activity_.front().writer);
    by_activity_.pop_front();
  }
}

void WriterSet::Save(stored::WriterState& state) const {
  state.set_highest_forgotten(highest_forgotten_);
  for (const RequestId& request : by_activity_) request.Save(*state.add_entries());
}

void WriterSet::Restore(const stored::WriterState& state) {
  highest_forgotten_ = state.highest_forgotten();
  for (const auto& entry : state.entries()) Record(RequestId::Of(entry));
}

}  // namespace embank
