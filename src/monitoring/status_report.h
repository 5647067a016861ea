// What one server tells of its own store, in the messages of the API.

#pragma once

#include "embank/v1/embank.pb.h"
#include "src/transport/tokens.h"
#include "src/store/store.h"

namespace embank {

v1::GetStatusResponse ReportStatus(const Store& store, absl::Time started);
v1::Redundancy ReportRedundancy(const Store& store);
absl::StatusOr<v1::ListNamespacesResponse> ReportNamespaces(const Store& store, const Grant& grant);

inline bool IsInUse(const v1::Redundancy::Drive& drive) {
  return drive.state() == "ok" || drive.state() == "healing";
}

}  // namespace embank
