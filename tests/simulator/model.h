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

  // nullopt once all are taken.
  std::optional<int> TakeColumn();
  bool has_free_column() const { return taken_columns_ < kColumns; }

  // Returns the update's number, which counts from 1. The one before it has been acknowledged.
  int Begin(int column, const Update& update);
  void Acknowledge(int column) { ++acknowledged_[column]; }

  const Counts& acknowledged() const { return acknowledged_; }
  const Counts& begun() const { return begun_; }

  // Fails the simulation unless each of these rows is within the bounds. `what` names the read.
  void CheckLookup(const std::string& what, std::span<const int64_t> ids,
                   std::span<const float> rows, const Bounds& bounds) const;
  // The same, and each update is in all the rows that it has in one of the shards, or in none.
  void CheckCheckpoint(const std::string& what, std::span<const int64_t> ids,
                       std::span<const float> rows, const Bounds& bounds, uint32_t shards) const;

 private:
  // The value that a row has in one column from that update on.
  struct Change {
    int update = 0;
    int value = 0;
  };

  // The lowest and highest number of a column's updates, within the bounds, after which the row has
  // this value. Fails the simulation if there is none.
  std::pair<int, int> Explain(const std::string& what, int64_t id, int column, float value,
                              const Bounds& bounds) const;

  int taken_columns_ = 0;
  Counts acknowledged_{};
  Counts begun_{};
  std::array<std::array<std::vector<Change>, kColumns>, kRows> changes_;
};

}  // namespace embank::sim
