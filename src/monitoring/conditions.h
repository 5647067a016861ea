// The states of drives and servers as the API reports them. The API has them as strings, whose
// spelling is released and is known only here.

#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "absl/strings/string_view.h"
#include "storage/erasure/drive_state.h"

namespace embank {

enum class DriveCondition : uint8_t {
  kOk,
  kHealing,  // In use, but it may still lack pieces.
  kFailed,
  kFull,
  kHung,
  kMissing,
  kForeign,
  kDraining,
};

inline constexpr auto kDriveConditions =
    std::to_array<std::pair<DriveCondition, absl::string_view>>({
        {DriveCondition::kOk, "ok"},
        {DriveCondition::kHealing, "healing"},
        {DriveCondition::kFailed, "failed"},
        {DriveCondition::kFull, "full"},
        {DriveCondition::kHung, "hung"},
        {DriveCondition::kMissing, "missing"},
        {DriveCondition::kForeign, "foreign"},
        {DriveCondition::kDraining, "draining"},
    });

enum class ServerCondition : uint8_t {
  kUp,
  kDown,
  kUnreachable,  // It has a lease, but has not answered this server.
  kStopping,
  kDraining,
  kDrained,  // Its drain has finished, and it is down.
  kFull,
  kIsolated,  // It has a lease, but cannot reach enough of the others.
};

absl::string_view ApiNameOf(DriveCondition condition);
absl::string_view ApiNameOf(ServerCondition condition);

// A name that this release does not know yields kFailed or kDown.
DriveCondition DriveConditionNamed(absl::string_view name);
ServerCondition ServerConditionNamed(absl::string_view name);

// Never kHealing, which only the DriveMonitor knows of.
DriveCondition DriveConditionOf(DriveState state);

}  // namespace embank
