// Checks a table's definition and turns it into the objects that compute with it.

#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "src/table/initializer.h"
#include "src/table/optimizer.h"
#include "src/table/quantization.h"

namespace embank {
namespace v1 {
class Optimizer;
class TableDefinition;
}  // namespace v1

// Fills in every default, so that equal tables have equal definitions and a stored one means the
// same in every release. InvalidArgument: names the setting, its value and the values allowed.
absl::Status CompleteDefinition(v1::TableDefinition& definition);

// The name of the optimizer's kind as the proto spells it, such as "rowwise_adagrad". Returns
// "unknown" for a kind that a later release has added.
std::string KindNameOf(const v1::Optimizer& optimizer);

// Whether programs that use a table of one definition can use one of the other: both have the same
// width, slots and kind of ids.
bool HaveSameShape(const v1::TableDefinition& a, const v1::TableDefinition& b);

// The arguments of these three must have been through CompleteDefinition.
OptimizerRule RuleOf(const v1::Optimizer& optimizer);
Initializer InitializerOf(const v1::TableDefinition& definition);
std::optional<Grid> GridOf(const v1::TableDefinition& definition);

// InvalidArgument: the rule cannot take a step at this rate.
absl::Status CheckLearningRate(const OptimizerRule& rule, float rate);

}  // namespace embank
