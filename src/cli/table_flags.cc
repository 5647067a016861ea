#include "src/cli/table_flags.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace embank::cli {
namespace {

// The settings that were given. Each is used up when it is asked for.
class Settings {
 public:
  explicit Settings(const TableFlags& flags) : left_(flags.settings) {}

  std::vector<float> Take(const std::string& name) {
    auto node = left_.extract(name);
    return node ? std::move(node.mapped()) : std::vector<float>();
  }

  template <typename Message, typename Value>
  void Apply(const std::string& name, Message& message, void (Message::*set)(Value)) {
    for (const float value : Take(name)) (message.*set)(static_cast<Value>(value));
  }

  const std::map<std::string, std::vector<float>>& left() const { return left_; }

 private:
  std::map<std::string, std::vector<float>> left_;
};

void SetRule(Settings& settings, v1::Adagrad& rule) {
  settings.Apply("initial-accumulator-value", rule, &v1::Adagrad::set_initial_accumulator_value);
  settings.Apply("epsilon", rule, &v1::Adagrad::set_epsilon);
}

void SetRule(Settings& settings, v1::Ftrl& rule) {
  using v1::Ftrl;
  settings.Apply("initial-accumulator-value", rule, &Ftrl::set_initial_accumulator_value);
  settings.Apply("learning-rate-power", rule, &Ftrl::set_learning_rate_power);
  settings.Apply("l1-regularization-strength", rule, &Ftrl::set_l1_regularization_strength);
  settings.Apply("l2-regularization-strength", rule, &Ftrl::set_l2_regularization_strength);
  settings.Apply("l2-shrinkage-regularization-strength", rule,
                 &Ftrl::set_l2_shrinkage_regularization_strength);
  settings.Apply("beta", rule, &Ftrl::set_beta);
  settings.Apply("multiply-linear-by-learning-rate", rule,
                 &Ftrl::set_multiply_linear_by_learning_rate);
}

void SetRule(Settings& settings, v1::Adam& rule) {
  settings.Apply("beta-1", rule, &v1::Adam::set_beta_1);
  settings.Apply("beta-2", rule, &v1::Adam::set_beta_2);
  settings.Apply("epsilon", rule, &v1::Adam::set_epsilon);
  settings.Apply("bias-correction", rule, &v1::Adam::set_bias_correction);
  rule.set_sum_inside_sqrt(settings.Take("no-sum-inside-sqrt").empty());
}

void SetRule(Settings& settings, v1::Momentum& rule) {
  settings.Apply("momentum", rule, &v1::Momentum::set_momentum);
  settings.Apply("use-nesterov", rule, &v1::Momentum::set_use_nesterov);
}

void SetRule(Settings& settings, v1::AdagradMomentum& rule) {
  using Rule = v1::AdagradMomentum;
  settings.Apply("momentum", rule, &Rule::set_momentum);
  settings.Apply("use-nesterov", rule, &Rule::set_use_nesterov);
  settings.Apply("exponent", rule, &Rule::set_exponent);
  settings.Apply("beta2", rule, &Rule::set_beta2);
  settings.Apply("epsilon", rule, &Rule::set_epsilon);
  settings.Apply("initial-accumulator-value", rule, &Rule::set_initial_accumulator_value);
}

void SetRule(Settings& settings, v1::RowwiseAdagrad& rule) {
  using Rule = v1::RowwiseAdagrad;
  settings.Apply("initial-accumulator-value", rule, &Rule::set_initial_accumulator_value);
  settings.Apply("epsilon", rule, &Rule::set_epsilon);
}

void SetOptimizer(const std::string& kind, Settings& settings, v1::Optimizer& optimizer) {
  using v1::Optimizer;
  settings.Apply("learning-rate", optimizer, &Optimizer::set_learning_rate);
  settings.Apply("clip-weight-min", optimizer, &Optimizer::set_clip_weight_min);
  settings.Apply("clip-weight-max", optimizer, &Optimizer::set_clip_weight_max);
  settings.Apply("weight-decay-factor", optimizer, &Optimizer::set_weight_decay_factor);
  settings.Apply("multiply-weight-decay-factor-by-learning-rate", optimizer,
                 &Optimizer::set_multiply_weight_decay_factor_by_learning_rate);
  optimizer.set_sum_duplicates(settings.Take("no-sum-duplicates").empty());
  if (const std::vector<float> bounds = settings.Take("clipvalue"); !bounds.empty()) {
    optimizer.set_clip_gradient_min(bounds.size() == 1 ? -bounds.front() : bounds.front());
    optimizer.set_clip_gradient_max(bounds.back());
  }
  if (kind == "adagrad") SetRule(settings, *optimizer.mutable_adagrad());
  if (kind == "ftrl") SetRule(settings, *optimizer.mutable_ftrl());
  if (kind == "adam") SetRule(settings, *optimizer.mutable_adam());
  if (kind == "momentum") SetRule(settings, *optimizer.mutable_momentum());
  if (kind == "adagrad-momentum") SetRule(settings, *optimizer.mutable_adagrad_momentum());
  if (kind == "rowwise-adagrad") SetRule(settings, *optimizer.mutable_rowwise_adagrad());
}

void SetInitializer(const std::string& kind, Settings& settings, v1::Initializer& initializer) {
  if (kind == "zeros" || kind == "constant") {
    initializer.set_constant(0);
    if (kind == "constant") settings.Apply("value", initializer, &v1::Initializer::set_constant);
  } else if (kind == "uniform") {
    v1::Uniform& uniform = *initializer.mutable_uniform();
    uniform.set_low(-0.05F);
    uniform.set_high(0.05F);
    settings.Apply("low", uniform, &v1::Uniform::set_low);
    settings.Apply("high", uniform, &v1::Uniform::set_high);
  } else {
    settings.Apply(
        "stddev",
        kind == "normal" ? *initializer.mutable_normal() : *initializer.mutable_truncated_normal(),
        &v1::Normal::set_stddev);
  }
}

}  // namespace

std::vector<SettingFlag> SettingFlags() {
  return {
      {"value", "Constant initializer: every weight (default 0)"},
      {"low", "Uniform initializer: the lower bound (default -0.05)"},
      {"high", "Uniform initializer: the upper bound (default 0.05)"},
      {"stddev", "Normal initializers: the deviation (default 1/sqrt(dim))"},
      {"learning-rate", "Default 0.01 for SGD, otherwise 0.001"},
      {"clipvalue", "Clip summed gradients to [-C, C], or to LOW HIGH", 2},
      {"clip-weight-min", "The least weight after a step"},
      {"clip-weight-max", "The greatest weight after a step"},
      {"weight-decay-factor", "Shrink a row by this share at each of its steps"},
      {"multiply-weight-decay-factor-by-learning-rate", "Scale that share by the rate", 0},
      {"no-sum-duplicates", "Take a step for each occurrence of an id", 0},
      {"initial-accumulator-value",
       "Adagrad and FTRL (default 0.1); Adagrad's variants (default 0)"},
      {"epsilon", "Default: Adagrad 0, Adam 1e-7, AdagradMomentum 1e-10, row-wise Adagrad 1e-8"},
      {"momentum", "Momentum (default 0.9) and AdagradMomentum (default 0)"},
      {"use-nesterov", "Momentum and AdagradMomentum: look one step ahead", 0},
      {"exponent", "AdagradMomentum: which root of the accumulator to divide by (default 2)"},
      {"beta2", "AdagradMomentum: below 1, the accumulator is a moving average (default 1)"},
      {"beta-1", "Adam (default 0.9)"},
      {"beta-2", "Adam (default 0.999)"},
      {"no-sum-inside-sqrt", "Adam: add epsilon after taking the root", 0},
      {"bias-correction", "Adam: correct the rate by each update's step, counted from 1", 0},
      {"learning-rate-power", "FTRL (default -0.5)"},
      {"l1-regularization-strength", "FTRL (default 0)"},
      {"l2-regularization-strength", "FTRL (default 0)"},
      {"l2-shrinkage-regularization-strength", "FTRL (default 0)"},
      {"beta", "FTRL (default 0)"},
      {"multiply-linear-by-learning-rate", "FTRL: store linears times the rate", 0},
  };
}

absl::StatusOr<v1::TableDefinition> DefinitionOf(const TableFlags& flags) {
  v1::TableDefinition definition;
  definition.set_name(flags.name);
  definition.set_dim(flags.dim);
  if (flags.vocabulary_size) definition.set_vocabulary_size(*flags.vocabulary_size);
  definition.set_admit_after(flags.admit_after);
  v1::TableDefinition::Storage storage{};
  v1::TableDefinition::Storage_Parse(absl::AsciiStrToUpper(flags.storage), &storage);
  definition.set_storage(storage);
  if (flags.seed) definition.mutable_initializer()->set_seed(*flags.seed);
  Settings settings(flags);
  SetOptimizer(flags.optimizer, settings, *definition.mutable_optimizer());
  SetInitializer(flags.initializer, settings, *definition.mutable_initializer());
  if (settings.left().empty()) return definition;
  return absl::InvalidArgumentError(
      absl::StrFormat("--%s has no meaning with --optimizer %s and --initializer %s; leave it out",
                      settings.left().begin()->first, flags.optimizer, flags.initializer));
}

}  // namespace embank::cli
