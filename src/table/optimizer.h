// The update rules, as vector kernels. A row is `dim` weights followed by each of its slots. Every
// vector width gives the same bits, and a released rule never changes, because journals are
// replayed through it.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

namespace embank {

// An optimizer's checked settings; embank/v1/table.proto explains them.
struct OptimizerRule {
  enum class Kind : uint8_t {
    kSgd,
    kAdagrad,
    kFtrl,
    kAdam,
    kMomentum,
    kAdagradMomentum,
    kRowwiseAdagrad
  };
  static constexpr float kUnbounded = std::numeric_limits<float>::infinity();

  Kind kind = Kind::kSgd;
  float learning_rate = 0;
  std::optional<int32_t> learning_rate_tag;
  bool sum_duplicates = true;
  // Finite by default, because journals of format 1 clamp a sum that has overflowed.
  float gradient_min = std::numeric_limits<float>::lowest();
  float gradient_max = std::numeric_limits<float>::max();
  float weight_min = -kUnbounded;
  float weight_max = kUnbounded;
  float weight_decay = 0;
  bool decay_times_rate = false;

  float initial_accumulator = 0;  // For the first slot, if that slot is "accumulators".
  float epsilon = 0;
  float momentum = 0;  // Adam's beta_1 too.
  float beta2 = 0;     // Adam and AdagradMomentum.
  float exponent = 2;  // AdagradMomentum.
  bool nesterov = false;
  bool sum_inside_sqrt = false;  // Adam.
  bool bias_correction = false;  // Adam.

  float rate_power = 0;  // This field and those below are for FTRL.
  float l1 = 0;
  float l2 = 0;
  float beta = 0;
  float l2_shrinkage = 0;
  bool linear_times_rate = false;

  // The slots' names, in their order within a row.
  std::span<const char* const> slots() const { return SlotsOf(kind); }
  static constexpr std::span<const char* const> SlotsOf(Kind kind) {
    switch (kind) {
      case Kind::kSgd:
        return {};
      case Kind::kAdagrad:
      case Kind::kRowwiseAdagrad:
        return std::span(kFtrlSlots).first(1);
      case Kind::kFtrl:
        return kFtrlSlots;
      case Kind::kMomentum:
        return std::span(kAdamSlots).first(1);
      case Kind::kAdam:
        return kAdamSlots;
      case Kind::kAdagradMomentum:
        return kAdagradMomentumSlots;
    }
    return {};
  }

  // For a row with `dim` weights: the number of floats in each slot, and in the whole row.
  size_t SlotDim(size_t dim) const { return kind == Kind::kRowwiseAdagrad ? 1 : dim; }
  size_t FloatsPerRow(size_t dim) const { return dim + slots().size() * SlotDim(dim); }

 private:
  static constexpr std::array kFtrlSlots = {"accumulators", "linears"};
  static constexpr std::array kAdamSlots = {"momenta", "velocities"};
  static constexpr std::array kAdagradMomentumSlots = {"accumulators", "momenta"};
};

// Applies one rule at one rate. Each thread needs its own.
class Stepper {
 public:
  // The rates that a kernel uses for one step.
  struct Rates {
    float rule = 0;   // The learning rate, after any bias correction.
    float decay = 0;  // The fraction of each weight that weight decay removes.
  };

  // Keeps a reference to `rule`. Picks the widest kernel that the processor has. A rule with bias
  // correction needs a `step` of 1 or more.
  Stepper(const OptimizerRule& rule, size_t dim, float learning_rate,
          std::optional<int64_t> step = std::nullopt);

  // Returns the row after one step, which is valid until the next call, or an empty span if any of
  // its values is NaN or infinite. Division by zero yields zero: FTRL then sets the weight to zero,
  // and the other rules leave it unchanged.
  std::span<const float> Step(const float* gradient, const float* row);

 private:
  using Kernel = bool (*)(const OptimizerRule&, Rates, size_t, const float*, const float*, float*);

  const OptimizerRule& rule_;
  size_t dim_;
  Rates rates_;
  Kernel kernel_;
  std::vector<float> result_;
};

// Gives the slots of a row their initial values.
void InitializeSlots(const OptimizerRule& rule, size_t dim, float* row);

// Sets an FTRL row's linears to those from which the rule, at its own rate, rebuilds the row's
// weights. FTRL computes weights from its slots alone, and would otherwise forget loaded ones.
void DeriveLinears(const OptimizerRule& rule, size_t dim, float* row);

// The index of the first NaN or infinity.
std::optional<size_t> FindNonFinite(std::span<const float> values);

}  // namespace embank
