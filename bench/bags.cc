// Measures bags beside plain calls with the same ids.

#include <unistd.h>

#include <array>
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

constexpr size_t kBag = 20;
// About the ids of a call in the other comparison, and then its number of vectors.
constexpr std::array<size_t, 2> kBagsPerCall = {205, 4096};
constexpr absl::Duration kLookupTime = absl::Seconds(2);
constexpr absl::Duration kUpdateTime = absl::Seconds(3);

// Calls of one size.
class Trial {
 public:
  Trial(PoolingContender& embank, Witness& witness, size_t bags)
      : embank_(embank),
        witness_(witness),
        offsets_(bags + 1),
        rows_(bags * kBag * kDim),
        sums_(bags * kDim),
        gradients_(rows_.size()) {
    std::iota(ids_.begin(), ids_.end(), 0);
    for (size_t i = 0; i <= bags; ++i) offsets_[i] = static_cast<int64_t>(i * kBag);
    std::normal_distribution<float> normal(0, 0.1F);
    std::ranges::generate(gradients_, [&] { return normal(random_); });
  }

  absl::Status RunLookups() {
    RETURN_IF_ERROR(
        Measure(kLookupTime, lookups_, [&](Ids ids) { return embank_.Lookup(ids, rows_); }));
    RETURN_IF_ERROR(Measure(kLookupTime, bag_lookups_,
                            [&](Ids ids) { return embank_.LookupBags(ids, offsets_, sums_); }));
    return CheckSums();
  }

  absl::Status RunUpdates() {
    RETURN_IF_ERROR(Measure(kUpdateTime, updates_, [&](Ids ids) {
      witness_.Train(ids, gradients_);
      return embank_.Update(ids, gradients_);
    }));
    return Measure(kUpdateTime, bag_updates_, [&](Ids ids) {
      witness_.Train(ids, gradients_, kBag);
      return embank_.UpdateBags(ids, offsets_, std::span(gradients_).first(sums_.size()));
    });
  }

  void Print() const {
    const auto line = [&](const char* call, double plain, double pooled) {
      std::cout << absl::StrFormat("%-8s %10d %8.3f %8.3f %7.1fx\n", call, offsets_.back(), plain,
                                   pooled, pooled / plain);
    };
    line("lookup", Median(lookups_), Median(bag_lookups_));
    line("update", Median(updates_), Median(bag_updates_));
  }

 private:
  using Ids = std::span<const int64_t>;

  // Goes through the whole table in a random order, again and again.
  absl::Status Measure(absl::Duration time, std::vector<double>& rates,
                       absl::FunctionRef<absl::Status(Ids)> call) {
    std::ranges::shuffle(ids_, random_);
    sync();
    const size_t count = offsets_.back();
    const absl::Time start = absl::Now();
    size_t calls = 0;
    for (; absl::Now() - start < time; ++calls) {
      last_ = Ids(ids_).subspan(calls % (kRows / count) * count, count);
      RETURN_IF_ERROR(call(last_));
    }
    rates.push_back(static_cast<double>(calls * count) /
                    absl::ToDoubleMicroseconds(absl::Now() - start));
    return absl::OkStatus();
  }

  // Compares every sum of the last call with that of its rows.
  absl::Status CheckSums() {
    RETURN_IF_ERROR(embank_.Lookup(last_, rows_));
    RETURN_IF_ERROR(witness_.Check(last_, rows_));
    std::vector<float> expected(sums_.size());
    for (size_t i = 0; i < rows_.size(); ++i)
      expected[i / kDim / kBag * kDim + i % kDim] += rows_[i];
    return sums_ == expected ? absl::OkStatus() : absl::InternalError("a bag's sum is wrong");
  }

  PoolingContender& embank_;
  Witness& witness_;
  std::mt19937_64 random_{1};
  std::vector<int64_t> ids_ = std::vector<int64_t>(kRows);
  Ids last_;
  std::vector<int64_t> offsets_;
  std::vector<float> rows_;
  std::vector<float> sums_;
  std::vector<float> gradients_;
  std::vector<double> lookups_;
  std::vector<double> bag_lookups_;
  std::vector<double> updates_;
  std::vector<double> bag_updates_;
};

}  // namespace

absl::Status CompareBagsWithIds(const Table& table) {
  const ScratchFolder folder;
  ASSIGN_OR_RETURN(const auto embank, NewEmbank(table, folder / "embank"));
  Witness witness(table);
  std::vector<Trial> trials;
  trials.reserve(kBagsPerCall.size());
  for (const size_t bags : kBagsPerCall) trials.emplace_back(*embank, witness, bags);
  // Lookups go first, so that none shares the cores with the compactions that updates leave.
  for (const auto run : {&Trial::RunLookups, &Trial::RunUpdates}) {
    for (int round = 0; round < kRounds; ++round) {
      for (Trial& trial : trials) RETURN_IF_ERROR((trial.*run)());
    }
  }
  RETURN_IF_ERROR(witness.CheckAll(*embank));
  std::cout << absl::StrFormat(
      "Million ids a second, plain and in bags of %d, median of %d rounds:\n\n%-8s %10s %8s %8s "
      "%8s\n",
      kBag, kRounds, "", "ids a call", "plain", "bags", "ratio");
  for (const Trial& trial : trials) trial.Print();
  return absl::OkStatus();
}

}  // namespace embank::bench
