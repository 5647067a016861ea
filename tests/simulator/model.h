// What the rows have to hold, in a form that is plain enough to trust.

#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace embank::sim {

// The rows are counters. Each worker has a column of its own, and adds to it in one update after
// another. So a value tells which of that worker's updates a row has had: one that is lost leaves
// it too low, and one that is applied twice too high.
class Model {
 public:
  static constexpr int kRows = 64;
  static constexpr int kColumns = 16;

  // A positive amount for each of some rows.
  using Update = std::map<int64_t, int>;
  // A number of updates for each column.
  using Counts = std::array<int, kColumns>;

  // A read shows all updates that were acknowledged before it began, and none that began after it
  // ended.
  struct Bounds {
    Counts least{};
    Counts most{};
  };

  int free_columns() const { return kColumns - taken_columns_; }
  int TakeColumn() { return taken_columns_++; }

  // The workers of these two columns send each update in one round.
  void Pair(int first, int second) { pairs_.emplace_back(first, second); }

  // Returns the update's number, which counts from 1.
  int Begin(int column, const Update& update);
  void AcknowledgeAll(int column) { acknowledged_[column] = begun_[column]; }

  const Counts& acknowledged() const { return acknowledged_; }
  const Counts& begun() const { return begun_; }

  // Fails the simulation unless each of these rows is within the bounds. `what` names the read.
  void CheckLookup(const std::string& what, std::span<const int64_t> ids,
                   std::span<const float> rows, const Bounds& bounds) const;
  // Whether the rows, which are all in order of id, have each update and round of these columns
  // whole or not at all.
  bool IsWhole(std::span<const float> rows, std::span<const int> columns,
               const Bounds& bounds) const;

  // CheckLookup for all rows, which must also be whole in every column.
  void CheckCheckpoint(const std::string& what, std::span<const float> rows,
                       const Bounds& bounds) const;

 private:
  // The value that a row has in one column from that update on.
  struct Change {
    int update = 0;
    int value = 0;
  };

  int ValueAfter(int64_t id, int column, int updates) const;

  // The number of the column's updates, within the bounds, after which all rows have these values.
  std::optional<int> UpdatesIn(std::span<const float> rows, int column, const Bounds& bounds) const;

  std::vector<std::pair<int, int>> pairs_;
  int taken_columns_ = 0;
  Counts acknowledged_{};
  Counts begun_{};
  std::array<std::array<std::vector<Change>, kColumns>, kRows> changes_;
};

}  // namespace embank::sim
