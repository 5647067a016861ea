#include "src/monitoring/conditions.h"

namespace embank {
namespace {

constexpr auto kServerConditions = std::to_array<std::pair<ServerCondition, absl::string_view>>({
    {ServerCondition::kUp, "up"},
    {ServerCondition::kDown, "down"},
    {ServerCondition::kUnreachable, "unreachable"},
    {ServerCondition::kStopping, "stopping"},
    {ServerCondition::kDraining, "draining"},
    {ServerCondition::kDrained, "drained"},
    {ServerCondition::kFull, "full"},
    {ServerCondition::kIsolated, "isolated"},
});

absl::string_view NameInTable(const auto& table, auto wanted) {
  for (const auto& [condition, name] : table) {
    if (condition == wanted) return name;
  }
  return "";
}

template <typename Condition>
Condition ConditionInTable(const auto& table, absl::string_view wanted, Condition otherwise) {
  for (const auto& [condition, name] : table) {
    if (name == wanted) return condition;
  }
  return otherwise;
}

}  // namespace

absl::string_view ApiNameOf(DriveCondition condition) {
  return NameInTable(kDriveConditions, condition);
}

absl::string_view ApiNameOf(ServerCondition condition) {
  return NameInTable(kServerConditions, condition);
}

DriveCondition DriveConditionNamed(absl::string_view name) {
  return ConditionInTable(kDriveConditions, name, DriveCondition::kFailed);
}

ServerCondition ServerConditionNamed(absl::string_view name) {
  return ConditionInTable(kServerConditions, name, ServerCondition::kDown);
}

DriveCondition DriveConditionOf(DriveState state) {
  switch (state) {
    case DriveState::kInUse:
      return DriveCondition::kOk;
    case DriveState::kMissing:
      return DriveCondition::kMissing;
    case DriveState::kForeign:
      return DriveCondition::kForeign;
    case DriveState::kHung:
      return DriveCondition::kHung;
    case DriveState::kFull:
      return DriveCondition::kFull;
    case DriveState::kDraining:
      return DriveCondition::kDraining;
    case DriveState::kLocked:
    case DriveState::kFailed:
      break;
  }
  return DriveCondition::kFailed;
}

}  // namespace embank
