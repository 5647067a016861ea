// The update rules, as vector kernels. A row is `dim` weights followed by `dim` floats for each
// slot. Every vector width gives the same bits, and a released rule never changes, because
// journals are replayed through it.

#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

namespace embank {

// An optimizer's checked settings; embank/v1/table.proto explains them.
struct OptimizerRule {
  enum class Kind : uint8_t { kSgd, kAdagrad, kFtrl };
  static constexpr float kUnbounded = std::numeric_limits<float>::infinity();

  Kind kind = Kind::kSgd;
  float learning_rate = 0;
  bool sum_duplicates = true;
  // A sum of gradients that has overflowed counts as the largest float.
  float gradient_min = std::numeric_limits<float>::lowest();
  float gradient_max = std::numeric_limits<float>::max();
  float weight_min = -kUnbounded;
  float weight_max = kUnbounded;
  float weight_decay = 0;
  bool decay_times_rate = false;

  float initial_accumulator = 0;  // Adagrad and FTRL.
  float epsilon = 0;              // Adagrad.
  float rate_power = 0;           // FTRL, like the rest.
  float l1 = 0;
  float l2 = 0;
  float beta = 0;
  float l2_shrinkage = 0;
  bool linear_times_rate = false;

  // The slots' names, in their order within a row.
  std::span<const char* const> slots() const;
};

// Applies one rule at one rate. Each thread needs its own.
class Stepper {
 public:
  // Keeps a reference to `rule`. Picks the widest kernel that the processor has.
  Stepper(const OptimizerRule& rule, size_t dim, float learning_rate);

  // The row after one step, valid until the next call; empty if any of it is NaN or infinite.
  // Where a zero accumulator would make 0/0, Adagrad does not move and FTRL gives zero.
  std::span<const float> Step(const float* gradient, const float* row);

 private:
  using Kernel = bool (*)(const OptimizerRule&, float, size_t, const float*, const float*, float*);

  const OptimizerRule& rule_;
  size_t dim_;
  float learning_rate_;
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
