// What a shard knows of a table besides its rows.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "src/shard/row.h"

namespace embank {
namespace stored {
class TableState;
}  // namespace stored

// Adding the facts of all shards gives those of the table. stored::TableState describes the fields.
struct TableFacts {
  int64_t rows = 0;
  int64_t candidates = 0;
  int64_t evictions = 0;
  std::optional<int64_t> first_step;
  std::optional<int64_t> step;
  int64_t skipped_steps = 0;
  int64_t changes_from = 0;
  uint64_t version = 0;
  uint64_t versions_from = 0;
  uint64_t restored_version = 0;
  uint64_t history = 0;
  bool has_readers = false;
  uint64_t merger = 0;
  std::string source;

  static TableFacts Of(const stored::TableState& state);
  void Save(stored::TableState& state) const;

  void Add(const TableFacts& other);

  int64_t& entries(RowKind kind) { return this->*MemberFor(kind); }
  int64_t entries(RowKind kind) const { return this->*MemberFor(kind); }

  // The step that is recorded for a load or an eviction, which has no step of its own.
  int64_t next_step() const;

 private:
  static int64_t TableFacts::* MemberFor(RowKind kind) {
    if (kind == RowKind::kRow) return &TableFacts::rows;
    return kind == RowKind::kCandidate ? &TableFacts::candidates : &TableFacts::evictions;
  }
};

}  // namespace embank
