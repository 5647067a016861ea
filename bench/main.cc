// Measures Embank beside plain RocksDB on one workload. docs/performance.md has the method.

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <numeric>
#include <random>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "bench/contender.h"
#include "embank/v1/table.pb.h"
#include "storage/status.h"
#include "tests/support/scratch_folder.h"

namespace embank::bench {
namespace {

constexpr int64_t kRows = 2'000'000;
constexpr size_t kDim = 64;
constexpr size_t kBatch = 4096;
constexpr int kRounds = 3;
constexpr absl::Duration kLookupTime = absl::Seconds(5);
// Long enough for every shard to take a snapshot, and for RocksDB to compact.
constexpr absl::Duration kUpdateTime = absl::Seconds(25);
// Every id divisible by this is also trained in this process, to check the contenders' results.
constexpr int64_t kCheckedEvery = 1009;

// One contender, with its own stream of batches.
class Entry {
 public:
  Entry(std::string name, const Table& table, std::unique_ptr<Contender> contender)
      : name_(std::move(name)), table_(table), contender_(std::move(contender)), ids_(kRows) {
    std::iota(ids_.begin(), ids_.end(), 0);
    std::normal_distribution<float> normal(0, 0.1F);
    std::ranges::generate(gradients_, [&] { return normal(random_); });
    for (int64_t id = 0; id < kRows; id += kCheckedEvery) {
      table.Initialize(id, expected_[id] = std::vector<float>(table.floats_per_row()));
    }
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
        [&](auto ids) { return TrainExpected(ids); }));
    ASSIGN_OR_RETURN(const std::string remark, contender_->Remark());
    std::cerr << absl::StrFormat("%-14s lookups %.3f M/s, updates %.3f M/s  %s\n", name_,
                                 lookups_.back(), updates_.back(), remark);
    return absl::OkStatus();
  }

  absl::Status CheckAll() {
    std::vector<int64_t> ids;
    ids.reserve(expected_.size());
    for (const auto& [id, row] : expected_) ids.push_back(id);
    RETURN_IF_ERROR(contender_->Lookup(ids, std::span(rows_).first(ids.size() * kDim)));
    return CheckRows(ids);
  }

  const std::string& name() const { return name_; }
  // Medians, in millions of rows a second.
  double lookups() const { return Median(lookups_); }
  double updates() const { return Median(updates_); }

 private:
  using Work = absl::FunctionRef<absl::Status(std::span<const int64_t>)>;

  static double Median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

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
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] % kCheckedEvery != 0) continue;
      if (!std::equal(&rows_[i * kDim], &rows_[i * kDim] + kDim, expected_.at(ids[i]).begin())) {
        return absl::InternalError(absl::StrFormat("%s has a wrong row for id %d", name_, ids[i]));
      }
    }
    return absl::OkStatus();
  }

  absl::Status TrainExpected(std::span<const int64_t> ids) {
    Stepper stepper(table_.rule(), kDim, table_.rule().learning_rate);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] % kCheckedEvery != 0) continue;
      std::vector<float>& row = expected_.at(ids[i]);
      std::ranges::copy(stepper.Step(&gradients_[i * kDim], row.data()), row.begin());
    }
    return absl::OkStatus();
  }

  std::string name_;
  const Table& table_;
  std::unique_ptr<Contender> contender_;
  std::mt19937_64 random_{1};
  std::vector<int64_t> ids_;
  std::vector<float> rows_ = std::vector<float>(kBatch * kDim);
  std::vector<float> gradients_ = std::vector<float>(kBatch * kDim);
  std::map<int64_t, std::vector<float>> expected_;
  std::vector<double> lookups_;
  std::vector<double> updates_;
};

absl::Status Run() {
  v1::TableDefinition definition;
  definition.set_name("reference");
  definition.set_dim(kDim);
  definition.set_vocabulary_size(kRows);
  definition.mutable_optimizer()->mutable_adagrad();
  ASSIGN_OR_RETURN(const auto table, Table::Make(0, definition));

  const ScratchFolder folder;
  ASSIGN_OR_RETURN(auto rocksdb, NewPlainRocksDb(*table, folder / "rocksdb"));
  ASSIGN_OR_RETURN(auto embank, NewEmbank(*table, folder / "embank"));
  Entry baseline("plain RocksDB", *table, std::move(rocksdb));
  Entry ours("Embank", *table, std::move(embank));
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
  std::cout << absl::StrFormat("%-14s %7.1fx %7.1fx\n", "ratio",
                               ours.lookups() / baseline.lookups(),
                               ours.updates() / baseline.updates());
  return absl::OkStatus();
}

}  // namespace
}  // namespace embank::bench

int main() {
  absl::Status status;
  try {
    status = embank::bench::Run();
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
