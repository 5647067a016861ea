#include "src/table/definition.h"

#include <farmhash.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "embank/v1/table.pb.h"
#include "src/table/limits.h"
#include "storage/status.h"

namespace embank {
namespace {

constexpr float kDefaultAccumulator = 0.1F;
// Keeps the sums and products that an initializer forms finite.
constexpr float kLargestInitialValue = 1e30F;

absl::Status Require(bool holds, absl::string_view setting, float value, absl::string_view want) {
  if (holds) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("%s is %g; use %s", setting, value, want));
}

absl::Status NotNegative(absl::string_view setting, float value) {
  return Require(std::isfinite(value) && value >= 0, setting, value,
                 "a finite number that is zero or more");
}

absl::Status CheckBounds(absl::string_view what, float low, float high) {
  if (low <= high && low < OptimizerRule::kUnbounded && high > -OptimizerRule::kUnbounded) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s runs from %g to %g; use numbers with the lower bound first", what, low, high));
}

absl::Status CompleteOptimizer(v1::Optimizer& optimizer) {
  if (optimizer.kind_case() == v1::Optimizer::KIND_NOT_SET) optimizer.mutable_sgd();
  if (!optimizer.has_learning_rate()) {
    optimizer.set_learning_rate(optimizer.has_sgd() ? 0.01F : 0.001F);
  }
  if (!optimizer.has_sum_duplicates()) optimizer.set_sum_duplicates(true);
  if (optimizer.has_adagrad() && !optimizer.adagrad().has_initial_accumulator_value()) {
    optimizer.mutable_adagrad()->set_initial_accumulator_value(kDefaultAccumulator);
  }
  if (optimizer.has_ftrl()) {
    v1::Ftrl& ftrl = *optimizer.mutable_ftrl();
    if (!ftrl.has_initial_accumulator_value())
      ftrl.set_initial_accumulator_value(kDefaultAccumulator);
    if (!ftrl.has_learning_rate_power()) ftrl.set_learning_rate_power(-0.5F);
  }

  const OptimizerRule rule = RuleOf(optimizer);
  RETURN_IF_ERROR(CheckLearningRate(rule, rule.learning_rate));
  RETURN_IF_ERROR(
      CheckBounds("gradient clipping (clipvalue)", rule.gradient_min, rule.gradient_max));
  RETURN_IF_ERROR(CheckBounds("weight clipping (clip_weight_min, clip_weight_max)", rule.weight_min,
                              rule.weight_max));
  RETURN_IF_ERROR(NotNegative("weight_decay_factor", rule.weight_decay));
  RETURN_IF_ERROR(NotNegative("initial_accumulator_value", rule.initial_accumulator));
  RETURN_IF_ERROR(NotNegative("epsilon", rule.epsilon));
  RETURN_IF_ERROR(NotNegative("l1_regularization_strength", rule.l1));
  RETURN_IF_ERROR(NotNegative("l2_regularization_strength", rule.l2));
  RETURN_IF_ERROR(NotNegative("l2_shrinkage_regularization_strength", rule.l2_shrinkage));
  RETURN_IF_ERROR(NotNegative("beta", rule.beta));
  return Require(std::isfinite(rule.rate_power) && rule.rate_power <= 0, "learning_rate_power",
                 rule.rate_power, "a finite number that is zero or less");
}

absl::Status CompleteInitializer(v1::TableDefinition& definition) {
  const auto moderate = [](absl::string_view setting, float value) {
    return Require(std::abs(value) <= kLargestInitialValue, setting, value,
                   "a number from -1e30 to 1e30");
  };
  v1::Initializer& initializer = *definition.mutable_initializer();
  if (initializer.has_constant()) {
    initializer.clear_seed();
    return moderate("the initializer's value", initializer.constant());
  }
  if (!initializer.has_seed()) {
    initializer.set_seed(util::Fingerprint64(definition.name().data(), definition.name().size()));
  }
  if (initializer.has_uniform()) {
    const v1::Uniform& uniform = initializer.uniform();
    RETURN_IF_ERROR(moderate("the initializer's low", uniform.low()));
    RETURN_IF_ERROR(moderate("the initializer's high", uniform.high()));
    return CheckBounds("the uniform initializer", uniform.low(), uniform.high());
  }
  v1::Normal& normal = initializer.has_normal() ? *initializer.mutable_normal()
                                                : *initializer.mutable_truncated_normal();
  if (!normal.has_stddev()) {
    normal.set_stddev(static_cast<float>(1 / std::sqrt(static_cast<double>(definition.dim()))));
  }
  RETURN_IF_ERROR(NotNegative("the initializer's stddev", normal.stddev()));
  return moderate("the initializer's stddev", normal.stddev());
}

absl::Status CheckShape(const v1::TableDefinition& definition) {
  const std::string& name = definition.name();
  if (name.empty() || name.size() > kMaxTableNameBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the name has %d bytes; use a name of 1 to %d bytes", name.size(), kMaxTableNameBytes));
  }
  if (std::ranges::any_of(name, absl::ascii_iscntrl)) {
    return absl::InvalidArgumentError("the name has a control character; use a name without one");
  }
  if (definition.dim() < 1 || definition.dim() > kMaxDim) {
    return absl::InvalidArgumentError(
        absl::StrFormat("dim is %d; use a width from 1 to %d", definition.dim(), kMaxDim));
  }
  if (definition.has_vocabulary_size() && definition.vocabulary_size() < 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "vocabulary_size is %d; use 1 or more, or leave it out to allow every int64 id",
        definition.vocabulary_size()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CompleteDefinition(v1::TableDefinition& definition) {
  // An optimizer of a later release would otherwise pass for the default one.
  const size_t bytes = definition.ByteSizeLong();
  definition.DiscardUnknownFields();
  if (definition.ByteSizeLong() != bytes) {
    return absl::InvalidArgumentError(
        "the definition has settings that this release does not know; upgrade the server");
  }
  RETURN_IF_ERROR(CheckShape(definition));
  RETURN_IF_ERROR(CompleteOptimizer(*definition.mutable_optimizer()));
  return CompleteInitializer(definition);
}

OptimizerRule RuleOf(const v1::Optimizer& optimizer) {
  OptimizerRule rule;
  rule.learning_rate = optimizer.learning_rate();
  rule.sum_duplicates = optimizer.sum_duplicates();
  if (optimizer.has_clip_gradient_min()) {
    rule.gradient_min = std::max(optimizer.clip_gradient_min(), rule.gradient_min);
  }
  if (optimizer.has_clip_gradient_max()) {
    rule.gradient_max = std::min(optimizer.clip_gradient_max(), rule.gradient_max);
  }
  if (optimizer.has_clip_weight_min()) rule.weight_min = optimizer.clip_weight_min();
  if (optimizer.has_clip_weight_max()) rule.weight_max = optimizer.clip_weight_max();
  rule.weight_decay = optimizer.weight_decay_factor();
  rule.decay_times_rate = optimizer.multiply_weight_decay_factor_by_learning_rate();
  if (optimizer.has_adagrad()) {
    rule.kind = OptimizerRule::Kind::kAdagrad;
    rule.initial_accumulator = optimizer.adagrad().initial_accumulator_value();
    rule.epsilon = optimizer.adagrad().epsilon();
  } else if (optimizer.has_ftrl()) {
    const v1::Ftrl& ftrl = optimizer.ftrl();
    rule.kind = OptimizerRule::Kind::kFtrl;
    rule.initial_accumulator = ftrl.initial_accumulator_value();
    rule.rate_power = ftrl.learning_rate_power();
    rule.l1 = ftrl.l1_regularization_strength();
    rule.l2 = ftrl.l2_regularization_strength();
    rule.beta = ftrl.beta();
    rule.l2_shrinkage = ftrl.l2_shrinkage_regularization_strength();
    rule.linear_times_rate = ftrl.multiply_linear_by_learning_rate();
  }
  return rule;
}

Initializer InitializerOf(const v1::TableDefinition& definition) {
  using enum Initializer::Distribution;
  const v1::Initializer& given = definition.initializer();
  const std::array<uint64_t, 2> seed = {given.seed(), 0};
  if (given.has_constant()) return {kConstant, given.constant(), 0, seed};
  if (given.has_uniform()) {
    return {kUniform, given.uniform().low(), given.uniform().high() - given.uniform().low(), seed};
  }
  if (given.has_normal()) return {kNormal, 0, given.normal().stddev(), seed};
  return {kTruncatedNormal, 0, given.truncated_normal().stddev(), seed};
}

absl::Status CheckLearningRate(const OptimizerRule& rule, float rate) {
  RETURN_IF_ERROR(NotNegative("learning_rate", rate));
  const bool divides = rule.kind == OptimizerRule::Kind::kFtrl && !rule.linear_times_rate;
  return Require(rate > 0 || !divides, "learning_rate", rate,
                 "a positive rate, since FTRL divides by it, or multiply_linear_by_learning_rate");
}

}  // namespace embank
