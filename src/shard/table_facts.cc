#include "src/shard/table_facts.h"

#include <algorithm>
#include <limits>

#include "embank/stored/shard.pb.h"

namespace embank {

TableFacts TableFacts::Of(const stored::TableState& state) {
  TableFacts facts{.rows = state.rows(),
                   .candidates = state.candidates(),
                   .evictions = state.evictions(),
                   .skipped_steps = state.skipped_steps(),
                   .changes_from = state.changes_from(),
                   .version = state.version(),
                   .versions_from = state.versions_from(),
                   .restored_version = state.restored_version(),
                   .history = state.history(),
                   .has_readers = state.has_readers(),
                   .merger = state.merger(),
                   .source = state.source()};
  if (state.has_first_step()) facts.first_step = state.first_step();
  if (state.has_step()) facts.step = state.step();
  return facts;
}

void TableFacts::Save(stored::TableState& state) const {
  state.set_rows(rows);
  state.set_candidates(candidates);
  state.set_evictions(evictions);
  if (first_step) state.set_first_step(*first_step);
  if (step) state.set_step(*step);
  state.set_skipped_steps(skipped_steps);
  state.set_changes_from(changes_from);
  state.set_version(version);
  state.set_versions_from(versions_from);
  state.set_restored_version(restored_version);
  state.set_history(history);
  state.set_has_readers(has_readers);
  state.set_merger(merger);
  state.set_source(source);
}

void TableFacts::Add(const TableFacts& other) {
  for (const RowKind kind : kRowKinds) entries(kind) += other.entries(kind);
  if (!first_step || (other.first_step && other.first_step < first_step))
    first_step = other.first_step;
  step = std::max(step, other.step);
  skipped_steps += other.skipped_steps;
  changes_from = std::max(changes_from, other.changes_from);
  version += other.version;
  versions_from = std::max(versions_from, other.versions_from);
  restored_version += other.restored_version;
  history += other.history;
  has_readers = has_readers || other.has_readers;
  merger = std::max(merger, other.merger);
  if (!other.source.empty()) source = other.source;
}

int64_t TableFacts::next_step() const {
  return std::min(step.value_or(-1), std::numeric_limits<int64_t>::max() - 2) + 1;
}

}  // namespace embank
