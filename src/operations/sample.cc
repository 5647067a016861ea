#include "src/operations/sample.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "src/table/limits.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"

namespace embank {

absl::StatusOr<Sample> Sample::Plan(const Store& store, const v1::SampleRequest& request) {
  Sample sample;
  ASSIGN_OR_RETURN(sample.space_, store.Find(request, request.table()));
  ASSIGN_OR_RETURN(const auto entry, sample.space_->tables()->Resolve(request.table()));
  sample.table_ = entry->table;
  if (request.draws() < 0 || std::cmp_greater(request.draws(), kMaxIdsPerMessage)) {
    return entry->table->Invalid(absl::StrFormat(
        "%d draws were asked for; ask for 0 to %d at a time, each time with another seed",
        request.draws(), kMaxIdsPerMessage));
  }
  const float power = request.has_power() ? request.power() : 1;
  if (std::isnan(power) || power < 0 || power > Sampler::kMaxPower) {
    return entry->table->Invalid(
        absl::StrFormat("the power is %g; use 0 to %g", power, Sampler::kMaxPower));
  }
  sample.settings_ = {static_cast<size_t>(request.draws()), power, request.seed()};
  return sample;
}

absl::StatusOr<v1::SampleResponse> Sample::Run() const {
  Mutex mu;
  Sampler sampler(settings_);
  RETURN_IF_ERROR(space_
                      ->VisitOwners(space_->all_shards(),
                                    [&](Owner& owner, Owner::Shards own) {
                                      ASSIGN_OR_RETURN(const Sampler::Result some,
                                                       owner.Sample(own, *table_, settings_));
                                      const MutexLock lock(&mu);
                                      sampler.Merge(some);
                                      return absl::OkStatus();
                                    })
                      .status());
  const Sampler::Result result = std::move(sampler).Finish();
  if (result.draws.size() < settings_.draws) {
    return absl::FailedPreconditionError(absl::StrCat(
        TableLabel(table_->name()),
        " has no row with a count to draw by; update it first, or load it with counts"));
  }
  v1::SampleResponse response;
  for (const Sampler::Draw& draw : result.draws) {
    AppendNumber(*response.mutable_ids(), draw.id);
    AppendNumber(*response.mutable_probabilities(), static_cast<float>(result.ProbabilityOf(draw)));
  }
  return response;
}

}  // namespace embank
