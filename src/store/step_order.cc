#include "src/store/step_order.h"

#include <algorithm>

#include "src/shard/table_facts.h"

namespace embank {

StepOrder::Application::Application(StepOrder& order) : order_(order) {
  const MutexLock lock(&order_.mu_);
  number_ = ++order_.applications_;
  order_.running_.insert(number_);
}

StepOrder::Application::~Application() {
  const MutexLock lock(&order_.mu_);
  order_.running_.erase(number_);
}

std::vector<int64_t> StepOrder::StampsOf(const Change& change) {
  std::vector<int64_t> stamps = change.stamps();
  const MutexLock lock(&mu_);
  for (size_t i = 0; i < stamps.size(); ++i) {
    Highest& highest = by_table_[change.parts[i].table->number()];
    if (change.parts[i].action == Change::Action::kStep) {
      if (!change.step) continue;
      if (*change.step > highest.step) highest = {*change.step};
      if (*change.step == highest.step && !highest.is_reported) continue;
    }
    stamps[i] = std::max(stamps[i], TableFacts{.step = highest.step}.next_step());
  }
  return stamps;
}

bool StepOrder::AwaitApplications(absl::Duration timeout) {
  const MutexLock lock(&mu_);
  const auto have_ended = [this, last = applications_]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return running_.empty() || *running_.begin() > last;
  };
  return mu_.AwaitWithTimeout(absl::Condition(&have_ended), timeout);
}

void StepOrder::NoteReported(uint32_t table, int64_t step) {
  const MutexLock lock(&mu_);
  if (Highest& highest = by_table_[table]; step >= highest.step) highest = {step, true};
}

}  // namespace embank
