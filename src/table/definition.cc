#include "src/table/definition.h"

#include <farmhash.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "embank/v1/table.pb.h"
#include "src/table/limits.h"
#include "src/table/row_packing.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Kind = OptimizerRule::Kind;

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

// Also rejects infinity and denormals, so that the value's reciprocal is finite and above zero.
bool IsPositive(float value) { return value > 0 && std::isnormal(value); }

absl::Status CheckBounds(absl::string_view what, float low, float high) {
  if (low <= high && low < OptimizerRule::kUnbounded && high > -OptimizerRule::kUnbounded) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s runs from %g to %g; use numbers with the lower bound first", what, low, high));
}

// The default settings of each kind of optimizer. Only proto fields with explicit presence can have
// a default.
v1::Optimizer DefaultsOf(v1::Optimizer::KindCase kind) {
  v1::Optimizer defaults;
  defaults.set_learning_rate(0.001F);
  defaults.set_sum_duplicates(true);
  switch (kind) {
    case v1::Optimizer::KIND_NOT_SET:
    case v1::Optimizer::kSgd:
      defaults.mutable_sgd();
      defaults.set_learning_rate(0.01F);
      break;
    case v1::Optimizer::kAdagrad:
      defaults.mutable_adagrad()->set_initial_accumulator_value(kDefaultAccumulator);
      break;
    case v1::Optimizer::kFtrl:
      defaults.mutable_ftrl()->set_initial_accumulator_value(kDefaultAccumulator);
      defaults.mutable_ftrl()->set_learning_rate_power(-0.5F);
      break;
    case v1::Optimizer::kAdam:
      defaults.mutable_adam()->set_beta_1(0.9F);
      defaults.mutable_adam()->set_beta_2(0.999F);
      defaults.mutable_adam()->set_epsilon(1e-7F);
      defaults.mutable_adam()->set_sum_inside_sqrt(true);
      break;
    case v1::Optimizer::kMomentum:
      defaults.mutable_momentum()->set_momentum(0.9F);
      break;
    case v1::Optimizer::kAdagradMomentum:
      defaults.mutable_adagrad_momentum()->set_exponent(2);
      defaults.mutable_adagrad_momentum()->set_beta2(1);
      defaults.mutable_adagrad_momentum()->set_epsilon(1e-10F);
      break;
    case v1::Optimizer::kRowwiseAdagrad:
      defaults.mutable_rowwise_adagrad()->set_epsilon(1e-8F);
      break;
  }
  return defaults;
}

absl::Status CheckAverages(const OptimizerRule& rule) {
  if (rule.kind == Kind::kAdam) {
    const auto below_one = [](absl::string_view setting, float value) {
      return Require(value >= 0 && value < 1, setting, value, "at least 0 and less than 1");
    };
    RETURN_IF_ERROR(below_one("beta_1", rule.momentum));
    return below_one("beta_2", rule.beta2);
  }
  RETURN_IF_ERROR(NotNegative("momentum", rule.momentum));
  return Require(rule.beta2 >= 0 && rule.beta2 <= 1, "beta2", rule.beta2, "a number from 0 to 1");
}

absl::Status CompleteOptimizer(v1::Optimizer& optimizer) {
  v1::Optimizer completed = DefaultsOf(optimizer.kind_case());
  completed.MergeFrom(optimizer);
  optimizer = std::move(completed);

  const OptimizerRule rule = RuleOf(optimizer);
  RETURN_IF_ERROR(CheckLearningRate(rule, rule.learning_rate));
  RETURN_IF_ERROR(
      NotNegative("learning_rate_tag", static_cast<float>(optimizer.learning_rate_tag())));
  RETURN_IF_ERROR(
      CheckBounds("gradient clipping (clipvalue)", rule.gradient_min, rule.gradient_max));
  RETURN_IF_ERROR(CheckBounds("weight clipping (clip_weight_min, clip_weight_max)", rule.weight_min,
                              rule.weight_max));
  RETURN_IF_ERROR(NotNegative("weight_decay_factor", rule.weight_decay));
  RETURN_IF_ERROR(NotNegative("initial_accumulator_value", rule.initial_accumulator));
  RETURN_IF_ERROR(NotNegative("epsilon", rule.epsilon));
  RETURN_IF_ERROR(CheckAverages(rule));
  RETURN_IF_ERROR(
      Require(IsPositive(rule.exponent), "exponent", rule.exponent, "a finite number above zero"));
  RETURN_IF_ERROR(NotNegative("l1_regularization_strength", rule.l1));
  RETURN_IF_ERROR(NotNegative("l2_regularization_strength", rule.l2));
  RETURN_IF_ERROR(NotNegative("l2_shrinkage_regularization_strength", rule.l2_shrinkage));
  RETURN_IF_ERROR(NotNegative("beta", rule.beta));
  return Require(std::isfinite(rule.rate_power) && rule.rate_power <= 0, "learning_rate_power",
                 rule.rate_power, "a finite number that is zero or less");
}

absl::Status CheckGrid(const std::optional<Grid>& grid) {
  if (!grid) return absl::OkStatus();
  RETURN_IF_ERROR(Require(grid->buckets >= 2, "the simulated quantization's num_buckets",
                          static_cast<float>(grid->buckets), "2 or more"));
  if (IsPositive(grid->spacing())) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the simulated quantization runs from %g to %g; use two different finite bounds, the lower "
      "one first",
      grid->lower, grid->upper));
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
  if (definition.mod_sharding() && !definition.has_vocabulary_size()) {
    return absl::InvalidArgumentError(
        "the mod layout deals out a fixed vocabulary; give a vocabulary_size, or no layout");
  }
  return absl::OkStatus();
}

// The initializer must have its defaults.
absl::Status CheckStorage(const v1::TableDefinition& definition) {
  if (!v1::TableDefinition::Storage_IsValid(definition.storage())) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "storage %d is unknown; use float32, bfloat16 or float16", definition.storage()));
  }
  if (definition.storage() == v1::TableDefinition::FLOAT32) return absl::OkStatus();
  constexpr float kMostDeviations = 6;  // No normal draw from 24 random bits is larger.
  const v1::Initializer& given = definition.initializer();
  const float reach =
      std::max({std::abs(given.constant()), std::abs(given.uniform().low()),
                std::abs(given.uniform().high()), kMostDeviations * given.normal().stddev(),
                2 * given.truncated_normal().stddev()});
  const float most = LargestWeight(static_cast<Precision>(definition.storage()));
  if (reach <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the initializer reaches %g, and the storage holds weights up to %g; use float32 storage",
      reach, most));
}

void SetRule(const v1::Ftrl& ftrl, OptimizerRule& rule) {
  rule.kind = Kind::kFtrl;
  rule.initial_accumulator = ftrl.initial_accumulator_value();
  rule.rate_power = ftrl.learning_rate_power();
  rule.l1 = ftrl.l1_regularization_strength();
  rule.l2 = ftrl.l2_regularization_strength();
  rule.beta = ftrl.beta();
  rule.l2_shrinkage = ftrl.l2_shrinkage_regularization_strength();
  rule.linear_times_rate = ftrl.multiply_linear_by_learning_rate();
}

void SetRule(const v1::Adam& adam, OptimizerRule& rule) {
  rule.kind = Kind::kAdam;
  rule.momentum = adam.beta_1();
  rule.beta2 = adam.beta_2();
  rule.epsilon = adam.epsilon();
  rule.sum_inside_sqrt = adam.sum_inside_sqrt();
  rule.bias_correction = adam.bias_correction();
}

void SetRule(const v1::AdagradMomentum& given, OptimizerRule& rule) {
  rule.kind = Kind::kAdagradMomentum;
  rule.momentum = given.momentum();
  rule.nesterov = given.use_nesterov();
  rule.exponent = given.exponent();
  rule.beta2 = given.beta2();
  rule.epsilon = given.epsilon();
  rule.initial_accumulator = given.initial_accumulator_value();
}

}  // namespace

absl::Status CompleteDefinition(v1::TableDefinition& definition) {
  // Unknown fields are refused, or an optimizer of a later release would be mistaken for the
  // default optimizer.
  const size_t bytes = definition.ByteSizeLong();
  definition.DiscardUnknownFields();
  if (definition.ByteSizeLong() != bytes) {
    return absl::InvalidArgumentError(
        "the definition has settings that this release does not know; upgrade the server");
  }
  RETURN_IF_ERROR(CheckShape(definition));
  if (definition.admit_after() == 1) definition.clear_admit_after();
  RETURN_IF_ERROR(CompleteOptimizer(*definition.mutable_optimizer()));
  RETURN_IF_ERROR(CheckGrid(GridOf(definition)));
  RETURN_IF_ERROR(CompleteInitializer(definition));
  return CheckStorage(definition);
}

std::string KindNameOf(const v1::Optimizer& optimizer) {
  const auto* field = v1::Optimizer::descriptor()->FindFieldByNumber(optimizer.kind_case());
  return field != nullptr ? std::string(field->name()) : "unknown";
}

bool HaveSameShape(const v1::TableDefinition& a, const v1::TableDefinition& b) {
  return a.dim() == b.dim() && a.optimizer().kind_case() == b.optimizer().kind_case() &&
         a.has_vocabulary_size() == b.has_vocabulary_size();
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
  if (optimizer.has_learning_rate_tag()) rule.learning_rate_tag = optimizer.learning_rate_tag();
  switch (optimizer.kind_case()) {
    case v1::Optimizer::KIND_NOT_SET:
    case v1::Optimizer::kSgd:
      break;
    case v1::Optimizer::kAdagrad:
      rule.kind = Kind::kAdagrad;
      rule.initial_accumulator = optimizer.adagrad().initial_accumulator_value();
      rule.epsilon = optimizer.adagrad().epsilon();
      break;
    case v1::Optimizer::kFtrl:
      SetRule(optimizer.ftrl(), rule);
      break;
    case v1::Optimizer::kAdam:
      SetRule(optimizer.adam(), rule);
      break;
    case v1::Optimizer::kMomentum:
      rule.kind = Kind::kMomentum;
      rule.momentum = optimizer.momentum().momentum();
      rule.nesterov = optimizer.momentum().use_nesterov();
      break;
    case v1::Optimizer::kAdagradMomentum:
      SetRule(optimizer.adagrad_momentum(), rule);
      break;
    case v1::Optimizer::kRowwiseAdagrad:
      rule.kind = Kind::kRowwiseAdagrad;
      rule.initial_accumulator = optimizer.rowwise_adagrad().initial_accumulator_value();
      rule.epsilon = optimizer.rowwise_adagrad().epsilon();
      break;
  }
  return rule;
}

std::optional<Grid> GridOf(const v1::TableDefinition& definition) {
  if (!definition.has_simulated_quantization()) return std::nullopt;
  const v1::SimulatedQuantization& given = definition.simulated_quantization();
  return Grid{given.lower(), given.upper(), given.num_buckets()};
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
  const bool divides = rule.kind == Kind::kFtrl && !rule.linear_times_rate;
  return Require(rate > 0 || !divides, "learning_rate", rate,
                 "a positive rate, since FTRL divides by it, or multiply_linear_by_learning_rate");
}

}  // namespace embank
