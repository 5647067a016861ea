// What one server reports about its own store, in the messages of the API.

#pragma once

#include "embank/v1/embank.pb.h"
#include "src/monitoring/conditions.h"
#include "src/store/store.h"
#include "src/transport/tokens.h"

namespace embank {

v1::GetStatusResponse ReportStatus(const Store& store, absl::Time started);
v1::Redundancy ReportRedundancy(const Store& store);

// Sets the counts that follow from the rest: lost files, and the disks that may be lost.
void DeriveTotals(v1::Redundancy& redundancy);
absl::StatusOr<v1::ListNamespacesResponse> ReportNamespaces(const Store& store, const Grant& grant);

inline bool IsInUse(const v1::Redundancy::Drive& drive) {
  const DriveCondition condition = DriveConditionNamed(drive.state());
  return condition == DriveCondition::kOk || condition == DriveCondition::kHealing;
}

}  // namespace embank
