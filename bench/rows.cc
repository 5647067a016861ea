// Measures Embank beside plain RocksDB on one workload.

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "bench/comparisons.h"
#include "bench/witness.h"
#include "storage/status.h"
#include "tests/support/scratch_folder.h"

namespace embank::bench {
namespace {

constexpr size_t kBatch = 4096;
constexpr absl::Duration kLookupTime = absl::Seconds(5);
// Long enough for every shard to take a snapshot, and for RocksDB to compact.
constexpr absl::Duration kUpdateTime = absl::Seconds(25);

// One contender, with its own stream of batches.
class Entry {
 public:
  Entry(std::string name, const Table& table, std::unique_ptr<Contender> contender)
      : name_(std::move(name)), witness_(table), contender_(std::move(contender)), ids_(kRows) {
    std::iota(ids_.begin(), ids_.end(), 0);
    std::normal_distribution<float> normal(0, 0.1F);
    std::ranges::generate(gradients_, [&] { return normal(random_); });
  }

  absl::Status RunRound() {
    // One pass over the table warms the caches and checks every sampled row.
    for (size_t start = 0; start + kBatch <= ids_.size(); start += kBatch) {
      const std::span<const int64_t> ids = std::span(ids_).subspan(start, kBatch);
      RETURN_IF_ERROR(contender_->Lookup(ids, rows_));
      RETURN_IF_ERROR(CheckRows(ids));
    }
    RETURN_IF_ERROR(Measure(
        kLookupTime, lookups_, [&](auto ids) { return contender_->Lookup(ids, rows_); },
        [&](auto ids) { return CheckRows(ids); }));
    RETURN_IF_ERROR(Measure(
        kUpdateTime, updates_, [&](auto ids) { return contender_->Update(ids, gradients_); },
        [&](auto ids) {
          witness_.Train(ids, gradients_);
          return absl::OkStatus();
        }));
    ASSIGN_OR_RETURN(const std::string remark, contender_->Remark());
    std::cerr << absl::StrFormat("%-14s lookups %.3f M/s, updates %.3f M/s  %s\n", name_,
                                 lookups_.back(), updates_.back(), remark);
    return absl::OkStatus();
  }

  absl::Status CheckAll() { return Annotate(witness_.CheckAll(*contender_), name_); }

  const std::string& name() const { return name_; }
  // Medians, in millions of rows a second.
  double lookups() const { return Median(lookups_); }
  double updates() const { return Median(updates_); }

 private:
  using Work = absl::FunctionRef<absl::Status(std::span<const int64_t>)>;

  // Distinct ids, drawn uniformly.
  std::span<const int64_t> NextBatch() {
    for (size_t i = 0; i < kBatch; ++i) {
      std::swap(ids_[i], ids_[std::uniform_int_distribution<size_t>(i, ids_.size() - 1)(random_)]);
    }
    return std::span(ids_).first(kBatch);
  }

  // Drawing and checking a batch count against the contender: background work goes on meanwhile.
  absl::Status Measure(absl::Duration time, std::vector<double>& rates, Work call, Work check) {
    const absl::Time start = absl::Now();
    double rows = 0;
    for (; absl::Now() - start < time; rows += kBatch) {
      const std::span<const int64_t> ids = NextBatch();
      RETURN_IF_ERROR(call(ids));
      RETURN_IF_ERROR(check(ids));
    }
    rates.push_back(rows / absl::ToDoubleMicroseconds(absl::Now() - start));
    return absl::OkStatus();
  }

  absl::Status CheckRows(std::span<const int64_t> ids) const {
    return Annotate(witness_.Check(ids, rows_), name_);
  }

  std::string name_;
  Witness witness_;
  std::unique_ptr<Contender> contender_;
  std::mt19937_64 random_{1};
  std::vector<int64_t> ids_;
  std::vector<float> rows_ = std::vector<float>(kBatch * kDim);
  std::vector<float> gradients_ = std::vector<float>(kBatch * kDim);
  std::vector<double> lookups_;
  std::vector<double> updates_;
};

}  // namespace

absl::Status CompareWithRocksDb(const Table& table) {
  const ScratchFolder folder;
  ASSIGN_OR_RETURN(auto rocksdb, NewPlainRocksDb(table, folder / "rocksdb"));
  ASSIGN_OR_RETURN(auto embank, NewEmbank(table, folder / "embank"));
  Entry baseline("plain RocksDB", table, std::move(rocksdb));
  Entry ours("Embank", table, std::move(embank));
  for (int round = 0; round < kRounds; ++round) {
    for (Entry* entry : {&baseline, &ours}) {
      // Neither pays for the compactions and dirty pages that the other has left.
      absl::SleepFor(absl::Seconds(5));
      sync();
      RETURN_IF_ERROR(entry->RunRound());
    }
  }

  std::cout << absl::StrFormat(
      "Width %d, Adagrad, %d rows, %d distinct ids a call, one caller.\n"
      "Million rows a second, median of %d rounds:\n\n%-14s %8s %8s\n",
      kDim, kRows, kBatch, kRounds, "", "lookup", "update");
  for (Entry* entry : {&baseline, &ours}) {
    RETURN_IF_ERROR(entry->CheckAll());
    std::cout << absl::StrFormat("%-14s %8.3f %8.3f\n", entry->name(), entry->lookups(),
                                 entry->updates());
  }
  std::cout << absl::StrFormat("%-14s %7.1fx %7.1fx\n\n", "ratio",
                               ours.lookups() / baseline.lookups(),
                               ours.updates() / baseline.updates());
  return absl::OkStatus();
}

}  // namespace embank::bench
