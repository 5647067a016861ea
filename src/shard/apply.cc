#include "src/shard/apply.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "src/table/bags.h"

namespace embank {
namespace {

// Copies `values` into `row`. `values` holds the given columns of the weights, followed by the same
// columns of each slot.
void CopyColumns(const Table& table, Columns columns, const float* values, float* row) {
  std::copy_n(values, columns.count, row + columns.first);
  const Columns in_slot = table.SlotColumns(columns);
  for (size_t slot = 0; slot < table.rule().slots().size(); ++slot) {
    std::copy_n(values + columns.count + slot * in_slot.count, in_slot.count,
                row + table.dim() + slot * table.slot_dim() + in_slot.first);
  }
}

// Applies one part of a change to its table's caches.
class Applier {
 public:
  // `changed` may be null.
  Applier(const Change::Part& part, uint64_t version, const PreparedPart& prepared,
          TableCaches& caches, std::vector<int64_t>* changed)
      : part_(part),
        version_(version),
        changed_(changed),
        table_(*part.table),
        prepared_(prepared),
        caches_(caches),
        own_(caches[part.kind]),
        reader_(own_.rows(), prepared.rows, own_.rows().words_per_row()),
        packing_(table_.packing()),
        unpacked_(table_.floats_per_row()) {}

  TableFacts Step(std::optional<int64_t> step) {
    Stepper stepper(table_.rule(), table_.dim(), part_.learning_rate, step);
    std::vector<float> packed(packing_.is_plain() ? 0 : packing_.words());
    const bool derived = !prepared_.gradients.empty();
    const std::span<const float> gradients = derived ? prepared_.gradients : part_.values;
    const bool all_finite = !FindNonFinite(gradients);
    const bool is_late = step && part_.stamp - 1 == *step;
    const int64_t stamp = !step ? Row::kNoStep : is_late ? *step : std::max(*step, part_.stamp);
    const auto note_use = [&](Row& row, uint32_t occurrences) {
      row.count = SumOfCounts(row.count, occurrences);
      if (step && stamp < row.last_step) return;
      row.is_late = is_late || (row.is_late != 0 && stamp == row.last_step) ? 1 : 0;
      row.last_step = stamp;
    };
    added_.first_step = added_.step = step;
    for (size_t i = 0; i < part_.ids.size(); ++i) {
      const int64_t id = part_.ids[i];
      const uint32_t occurrences = part_.counts.empty() ? 1 : part_.counts[i];
      Row* row = Next(id);
      if (row == nullptr) {
        Row* candidate = caches_[RowKind::kCandidate].Find(id);
        if (SumOfCounts(candidate != nullptr ? candidate->count : 0, occurrences) <
            table_.admit_after()) {
          note_use(Write(RowKind::kCandidate, id, candidate), occurrences);
          continue;
        }
      }
      const std::span<const float> gradient = gradients.subspan(i * table_.dim(), table_.dim());
      std::span<const float> result;
      if (all_finite || !IsSkipped(gradient, derived)) {
        result = stepper.Step(gradient.data(), ValuesOf(id, row));
      }
      if (!result.empty() && !packing_.is_plain()) {
        // With the same seed each time, a weight that one step leaves as it is would never move.
        const uint64_t seed =
            MixId(id) + MixId(step.value_or(Row::kNoStep)) + (row != nullptr ? row->count : 0);
        result = packing_.Pack(result, seed, packed.data()) ? packed : std::span<const float>();
      }
      if (result.empty()) {
        ++added_.skipped_steps;
        continue;
      }
      Row& stepped = Admit(id, row);
      std::memcpy(stepped.values(), result.data(), result.size_bytes());
      note_use(stepped, occurrences);
    }
    return added_;
  }

  TableFacts Load(int64_t stamp) {
    const size_t floats = part_.floats_per_id();
    for (size_t i = 0; i < part_.ids.size(); ++i) {
      Row* found = Next(part_.ids[i]);
      Row& row = Admit(part_.ids[i], found);
      if (!part_.counts.empty()) row.count = part_.counts[i];
      row.last_step = stamp;
      row.is_late = 0;
      std::span<const float> values = std::span(part_.values).subspan(i * floats, floats);
      if (part_.columns) {
        found != nullptr ? packing_.Unpack(found->values(), unpacked_)
                         : table_.Initialize(row.id, unpacked_);
        CopyColumns(table_, *part_.columns, values.data(), unpacked_.data());
        values = unpacked_;
      }
      // A load's weights have been checked and rounded.
      packing_.Pack(values, 0, row.values());
    }
    return added_;
  }

  TableFacts Evict(int64_t stamp) {
    for (const int64_t id : part_.ids) {
      Row* row = Next(id);
      if (row == nullptr || (part_.before_step && !IsBefore(row->last_step, *part_.before_step)))
        continue;
      Erase(part_.kind, *row);
      if (part_.kind == RowKind::kRow) {
        if (changed_ != nullptr) changed_->push_back(id);
        Row& tombstone = Write(RowKind::kEviction, id, caches_[RowKind::kEviction].Find(id));
        tombstone.last_step = stamp;
        tombstone.version = version_;
        if (!part_.forgets) continue;
        Erase(RowKind::kEviction, tombstone);
        NoteForgotten(tombstone);
      } else if (part_.kind == RowKind::kEviction) {
        NoteForgotten(*row);
      }
    }
    return added_;
  }

 private:
  void NoteForgotten(const Row& tombstone) {
    added_.changes_from = std::max(added_.changes_from, tombstone.last_step + 1);
    added_.versions_from = std::max<uint64_t>(added_.versions_from, tombstone.version);
  }

  // An id's weights and slots as float32. They are valid until the next call.
  const float* ValuesOf(int64_t id, const Row* row) {
    if (row != nullptr && packing_.is_plain()) return row->values();
    row != nullptr ? packing_.Unpack(row->values(), unpacked_) : table_.Initialize(id, unpacked_);
    return unpacked_.data();
  }

  // Whether an id takes no step because summing its gradients has overflowed.
  bool IsSkipped(std::span<const float> gradient, bool derived) const {
    if (part_.skips_overflow) return FindNonFinite(gradient).has_value();
    // In records of format 1, only a NaN is skipped. A sum of terms can overflow to NaN.
    return derived && std::ranges::any_of(gradient, [](float g) { return std::isnan(g); });
  }

  // Returns the entry of the part's next id, or null. If the id repeats, this part may have created
  // the entry after the guesses were made.
  Row* Next(int64_t id) {
    Row* row = reader_.Next(id);
    if (row == nullptr) return own_.Find(id);
    return row->erased ? nullptr : row;
  }

  // Marks `found` dirty so that it can be changed, or creates the entry if `found` is null.
  Row& Write(RowKind kind, int64_t id, Row* found) {
    if (found != nullptr) {
      caches_[kind].MarkDirty(*found);
      return *found;
    }
    ++added_.entries(kind);
    return caches_[kind].Create(id);
  }

  // Write for RowKind::kRow. A new row takes over the count of the id's candidate, which is erased.
  Row& Admit(int64_t id, Row* found) {
    Row& row = Write(RowKind::kRow, id, found);
    if (Row* candidate = found == nullptr ? caches_[RowKind::kCandidate].Find(id) : nullptr) {
      row.count = candidate->count;
      row.last_step = candidate->last_step;
      Erase(RowKind::kCandidate, *candidate);
    }
    row.version = version_;
    if (changed_ != nullptr) changed_->push_back(id);
    return row;
  }

  void Erase(RowKind kind, Row& row) {
    caches_[kind].Erase(row);
    --added_.entries(kind);
  }

  const Change::Part& part_;
  const uint64_t version_;
  std::vector<int64_t>* const changed_;
  const Table& table_;
  const PreparedPart& prepared_;
  TableCaches& caches_;
  const RowCache& own_;
  RowMap::Reader reader_;
  const RowPacking& packing_;
  std::vector<float> unpacked_;
  TableFacts added_;
};

// No two requests of a store are the same. The rest tells apart those of different stores, and the
// updates that have no request.
uint64_t HashOfStep(const Change& change, const Change::Part& part, uint64_t version) {
  const RequestId request = change.requests.empty() ? RequestId() : change.requests.front();
  const uint64_t id = part.ids.empty() ? 0 : part.ids.front();
  const uint64_t value = part.values.empty() ? 0 : std::bit_cast<uint32_t>(part.values.front());
  uint64_t hash = 0;
  for (const uint64_t word : {request.writer, request.sequence, version, id, value})
    hash = MixId(static_cast<int64_t>(hash + word));
  return hash;
}

}  // namespace

std::vector<float> DeriveGradients(const Change::Part& part) {
  if (part.terms.empty() && part.divisor == 0) return {};
  const size_t dim = part.table->dim();
  // The sums start at negative zero, the only number whose addition changes no other number's bits.
  std::vector<float> gradients =
      part.terms.empty() ? part.values : std::vector(part.ids.size() * dim, -0.0F);
  for (const Change::Term& term : part.terms) {
    AddShare(term.share, &part.values[term.vector * dim], dim, &gradients[term.place * dim]);
  }
  if (part.divisor > 1) {
    for (float& gradient : gradients) gradient /= static_cast<float>(part.divisor);
  }
  return gradients;
}

Change::Part StepsFor(std::span<const int64_t> ids, const Change::Part& part) {
  const absl::flat_hash_set<int64_t> wanted(ids.begin(), ids.end());
  const size_t dim = part.table->dim();
  Change::Part steps{
      .table = part.table, .learning_rate = part.learning_rate, .divisor = part.divisor};
  const auto add_vector = [&](size_t index) {
    steps.values.insert(steps.values.end(), &part.values[index * dim],
                        &part.values[index * dim] + dim);
    return static_cast<uint32_t>(steps.values.size() / dim - 1);
  };
  std::vector<std::optional<uint32_t>> places(part.ids.size());
  for (size_t i = 0; i < part.ids.size(); ++i) {
    if (!wanted.contains(part.ids[i])) continue;
    places[i] = steps.ids.size();
    steps.ids.push_back(part.ids[i]);
    if (!part.counts.empty()) steps.counts.push_back(part.counts[i]);
    if (part.terms.empty()) add_vector(i);
  }
  absl::flat_hash_map<uint32_t, uint32_t> vectors;
  for (const Change::Term& term : part.terms) {
    const std::optional<uint32_t> place = places[term.place];
    if (!place) continue;
    const auto [vector, is_new] = vectors.try_emplace(term.vector);
    if (is_new) vector->second = add_vector(term.vector);
    steps.terms.push_back({*place, vector->second, term.share});
  }
  return steps;
}

TableFacts ApplyPart(const Change& change, const Change::Part& part, const TableFacts& before,
                     const PreparedPart& prepared, TableCaches& caches,
                     std::vector<int64_t>& changed) {
  const uint64_t merger = part.is_merge && !change.requests.empty() ? change.requests[0].writer : 0;
  if (part.is_merge && merger < before.merger) return {};
  if (before.has_readers) changed.reserve(part.ids.size());
  Applier applier(part, before.version + 1, prepared, caches,
                  before.has_readers ? &changed : nullptr);
  TableFacts added;
  if (part.action == Change::Action::kStep) {
    added = applier.Step(change.step);
    // An import sets a table's step with an update that has no ids.
    if (!part.ids.empty()) added.history = HashOfStep(change, part, before.version);
  } else {
    // A reader of changes (Retrieve with since_step) may be past the part's own stamp by now, and
    // would miss this change.
    const int64_t stamp = std::max(part.stamp, before.next_step());
    added = part.action == Change::Action::kLoad ? applier.Load(stamp) : applier.Evict(stamp);
  }
  added.version = 1;
  added.merger = merger;
  added.source = part.source;
  return added;
}

}  // namespace embank
