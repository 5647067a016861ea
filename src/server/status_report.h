#pragma once

#include "embank/v1/embank.pb.h"
#include "src/access/tokens.h"
#include "src/cluster/store.h"

namespace embank {

// The answers to GetStatus and ListNamespaces.
v1::GetStatusResponse ReportStatus(const Store& store, absl::Time started);
v1::Redundancy ReportRedundancy(const Store& store);
absl::StatusOr<v1::ListNamespacesResponse> ReportNamespaces(const Store& store, const Grant& grant);

}  // namespace embank
