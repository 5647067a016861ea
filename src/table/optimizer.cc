#include "src/table/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/table/exact_math.h"

// Highway compiles what follows once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/table/optimizer.cc"
#include <hwy/foreach_target.h>
//
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace embank::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Kind = OptimizerRule::Kind;
using Rates = Stepper::Rates;

// Min and Max differ between targets on signed zeros and NaN; comparisons do not.
template <class V>
HWY_INLINE V Bounded(V x, V low, V high) {
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V QuotientOrZero(D d, V numerator, V denominator) {
  return hn::IfThenZeroElse(hn::Eq(denominator, hn::Zero(d)), hn::Div(numerator, denominator));
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V Power(D d, V base, float exponent) {
  if (exponent == 0.5F) return hn::Sqrt(base);
  if (exponent == 0) return hn::Set(d, 1);
  std::array<float, hn::MaxLanes(D())> lanes{};
  hn::StoreU(base, d, lanes.data());
  for (size_t i = 0; i < hn::Lanes(d); ++i) lanes[i] = ExactPow(lanes[i], exponent);
  return hn::LoadU(d, lanes.data());
}

// Advances FTRL's two slots and returns the weights that follow from them.
template <class D, class V = hn::Vec<D>>
HWY_INLINE V Ftrl(D d, const OptimizerRule& rule, float rate, V gradient, V weight, V& accumulator,
                  V& linear) {
  const V old_power = Power(d, accumulator, -rule.rate_power);
  accumulator = hn::Add(accumulator, hn::Mul(gradient, gradient));
  const V power = Power(d, accumulator, -rule.rate_power);
  const V shrunk = hn::Add(gradient, hn::Mul(hn::Set(d, 2 * rule.l2_shrinkage), weight));
  const V correction = hn::Mul(hn::Sub(power, old_power), weight);
  const V rates = hn::Set(d, rate);
  V quadratic = hn::Add(power, hn::Set(d, rule.beta));
  if (rule.linear_times_rate) {
    linear = hn::Add(linear, hn::Sub(hn::Mul(rates, shrunk), correction));
    quadratic = hn::Add(quadratic, hn::Set(d, 2 * rate * rule.l2));
  } else {
    linear = hn::Add(linear, hn::Sub(shrunk, hn::Div(correction, rates)));
    quadratic = hn::Add(hn::Div(quadratic, rates), hn::Set(d, 2 * rule.l2));
  }
  const float l1 = rule.linear_times_rate ? rate * rule.l1 : rule.l1;
  const V excess = hn::Sub(Bounded(linear, hn::Set(d, -l1), hn::Set(d, l1)), linear);
  return QuotientOrZero(d, excess, quadratic);
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V MovingAverage(D d, float kept, V average, V value) {
  return hn::Add(hn::Mul(hn::Set(d, kept), average), hn::Mul(hn::Set(d, 1 - kept), value));
}

// Each of the next four advances its slots, and returns what to subtract from the weights.

template <class D, class V = hn::Vec<D>>
HWY_INLINE V Adagrad(D d, const OptimizerRule& rule, float rate, V gradient, V& accumulator) {
  accumulator = hn::Add(accumulator, hn::Mul(gradient, gradient));
  const V root = hn::Add(hn::Sqrt(accumulator), hn::Set(d, rule.epsilon));
  return QuotientOrZero(d, hn::Mul(hn::Set(d, rate), gradient), root);
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V Momentum(D d, const OptimizerRule& rule, float rate, V gradient, V& momentum) {
  const V kept = hn::Set(d, rule.momentum);
  momentum = hn::Add(hn::Mul(kept, momentum), gradient);
  return hn::Mul(hn::Set(d, rate),
                 rule.nesterov ? hn::Add(hn::Mul(kept, momentum), gradient) : momentum);
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V AdagradMomentum(D d, const OptimizerRule& rule, float rate, V gradient, V& accumulator,
                             V& momentum) {
  const V square = hn::Mul(gradient, gradient);
  accumulator = rule.beta2 == 1 ? hn::Add(accumulator, square)
                                : MovingAverage(d, rule.beta2, accumulator, square);
  const V root = Power(d, hn::Add(accumulator, hn::Set(d, rule.epsilon)), 1 / rule.exponent);
  return Momentum(d, rule, rate, QuotientOrZero(d, gradient, root), momentum);
}

template <class D, class V = hn::Vec<D>>
HWY_INLINE V Adam(D d, const OptimizerRule& rule, float rate, V gradient, V& momentum,
                  V& velocity) {
  momentum = MovingAverage(d, rule.momentum, momentum, gradient);
  velocity = MovingAverage(d, rule.beta2, velocity, hn::Mul(gradient, gradient));
  const V root = rule.sum_inside_sqrt
                     ? hn::Sqrt(hn::Add(velocity, hn::Set(d, rule.epsilon * rule.epsilon)))
                     : hn::Add(hn::Sqrt(velocity), hn::Set(d, rule.epsilon));
  return QuotientOrZero(d, hn::Mul(hn::Set(d, rate), momentum), root);
}

// Advances the slots that the rule has, and returns the new weights.
template <Kind kKind, class D, class V = hn::Vec<D>>
HWY_INLINE V Advance(D d, const OptimizerRule& rule, float rate, V gradient, V weight, V& first,
                     V& second) {
  if constexpr (kKind == Kind::kSgd) {
    return hn::Sub(weight, hn::Mul(hn::Set(d, rate), gradient));
  } else if constexpr (kKind == Kind::kAdagrad) {
    return hn::Sub(weight, Adagrad(d, rule, rate, gradient, first));
  } else if constexpr (kKind == Kind::kMomentum) {
    return hn::Sub(weight, Momentum(d, rule, rate, gradient, first));
  } else if constexpr (kKind == Kind::kAdagradMomentum) {
    return hn::Sub(weight, AdagradMomentum(d, rule, rate, gradient, first, second));
  } else if constexpr (kKind == Kind::kAdam) {
    return hn::Sub(weight, Adam(d, rule, rate, gradient, first, second));
  } else {
    static_assert(kKind == Kind::kFtrl);
    return Ftrl(d, rule, rate, gradient, weight, first, second);
  }
}

// Applies the step to as many whole SIMD vectors as fit from `column` on, and advances `column`.
// Returns false if a result is not finite.
template <Kind kKind, class D>
HWY_INLINE bool StepColumns(D d, const OptimizerRule& rule, Rates rates, size_t dim, size_t& column,
                            const float* HWY_RESTRICT gradients, const float* HWY_RESTRICT row,
                            float* HWY_RESTRICT result) {
  using V = hn::Vec<D>;
  constexpr size_t kSlots = OptimizerRule::SlotsOf(kKind).size();
  V poison = hn::Zero(d);  // x - x is zero for a finite x, and NaN otherwise.
  for (; column + hn::Lanes(d) <= dim; column += hn::Lanes(d)) {
    const V gradient = Bounded(hn::LoadU(d, gradients + column), hn::Set(d, rule.gradient_min),
                               hn::Set(d, rule.gradient_max));
    V weight = hn::LoadU(d, row + column);
    V first = kSlots > 0 ? hn::LoadU(d, row + dim + column) : hn::Zero(d);
    V second = kSlots > 1 ? hn::LoadU(d, row + 2 * dim + column) : hn::Zero(d);

    if (rates.decay != 0) weight = hn::Sub(weight, hn::Mul(hn::Set(d, rates.decay), weight));
    weight = Advance<kKind>(d, rule, rates.rule, gradient, weight, first, second);
    weight = Bounded(weight, hn::Set(d, rule.weight_min), hn::Set(d, rule.weight_max));

    poison = hn::Add(poison, hn::Sub(weight, weight));
    hn::StoreU(weight, d, result + column);
    if constexpr (kSlots > 0) {
      poison = hn::Add(poison, hn::Sub(first, first));
      hn::StoreU(first, d, result + dim + column);
    }
    if constexpr (kSlots > 1) {
      poison = hn::Add(poison, hn::Sub(second, second));
      hn::StoreU(second, d, result + 2 * dim + column);
    }
  }
  return hn::AllTrue(d, hn::Eq(poison, hn::Zero(d)));
}

template <Kind kKind>
bool StepRow(const OptimizerRule& rule, Rates rates, size_t dim, const float* gradients,
             const float* row, float* result) {
  size_t column = 0;
  return StepColumns<kKind>(hn::ScalableTag<float>(), rule, rates, dim, column, gradients, row,
                            result) &&
         StepColumns<kKind>(hn::CappedTag<float, 1>(), rule, rates, dim, column, gradients, row,
                            result);
}

// Column c always goes into running sum c mod kSums, so the order of the additions is the same at
// every SIMD width.
constexpr size_t kSums = 16;

template <class D>
HWY_INLINE void AddSquares(D d, const OptimizerRule& rule, size_t dim, size_t& column,
                           const float* HWY_RESTRICT gradients, float* HWY_RESTRICT sums) {
  for (; column + hn::Lanes(d) <= dim; column += hn::Lanes(d)) {
    const auto gradient = Bounded(hn::LoadU(d, gradients + column), hn::Set(d, rule.gradient_min),
                                  hn::Set(d, rule.gradient_max));
    float* sum = sums + column % kSums;
    hn::StoreU(hn::Add(hn::LoadU(d, sum), hn::Mul(gradient, gradient)), d, sum);
  }
}

// Row-wise Adagrad is SGD with a separate learning rate for each row.
bool StepRowwise(const OptimizerRule& rule, Rates rates, size_t dim, const float* gradients,
                 const float* row, float* result) {
  std::array<float, kSums> sums{};
  size_t column = 0;
  AddSquares(hn::CappedTag<float, kSums>(), rule, dim, column, gradients, sums.data());
  AddSquares(hn::CappedTag<float, 1>(), rule, dim, column, gradients, sums.data());
  for (size_t half = kSums / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) sums[i] += sums[half + i];
  }
  const float accumulator = result[dim] = row[dim] + sums[0] / static_cast<float>(dim);
  const float root = std::sqrt(accumulator) + rule.epsilon;
  rates.rule = root == 0 ? 0 : rates.rule / root;
  return std::isfinite(accumulator) &&
         StepRow<Kind::kSgd>(rule, rates, dim, gradients, row, result);
}

decltype(&StepRowwise) KernelFor(Kind kind) {
  switch (kind) {
    case Kind::kSgd:
      return &StepRow<Kind::kSgd>;
    case Kind::kAdagrad:
      return &StepRow<Kind::kAdagrad>;
    case Kind::kFtrl:
      return &StepRow<Kind::kFtrl>;
    case Kind::kAdam:
      return &StepRow<Kind::kAdam>;
    case Kind::kMomentum:
      return &StepRow<Kind::kMomentum>;
    case Kind::kAdagradMomentum:
      return &StepRow<Kind::kAdagradMomentum>;
    case Kind::kRowwiseAdagrad:
      return &StepRowwise;
  }
  return nullptr;
}

// Skips whole vectors of finite values, and returns the index at which it stopped.
size_t SkipFinite(const float* values, size_t count) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  while (i + hn::Lanes(d) <= count && hn::AllTrue(d, hn::IsFinite(hn::LoadU(d, values + i)))) {
    i += hn::Lanes(d);
  }
  return i;
}

}  // namespace embank::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embank {

HWY_EXPORT(KernelFor);
HWY_EXPORT(SkipFinite);

namespace {

Stepper::Rates RatesOf(const OptimizerRule& rule, float rate, std::optional<int64_t> step) {
  Stepper::Rates rates{rate, rule.decay_times_rate ? rule.weight_decay * rate : rule.weight_decay};
  if (rule.bias_correction && step) {
    rates.rule = static_cast<float>(rate * std::sqrt(1 - WholePow(rule.beta2, *step)) /
                                    (1 - WholePow(rule.momentum, *step)));
  }
  return rates;
}

}  // namespace

Stepper::Stepper(const OptimizerRule& rule, size_t dim, float learning_rate,
                 std::optional<int64_t> step)
    : rule_(rule),
      dim_(dim),
      rates_(RatesOf(rule, learning_rate, step)),
      kernel_(HWY_DYNAMIC_DISPATCH(KernelFor)(rule.kind)),
      result_(rule.FloatsPerRow(dim)) {}

std::span<const float> Stepper::Step(const float* gradient, const float* row) {
  if (!kernel_(rule_, rates_, dim_, gradient, row, result_.data())) return {};
  return result_;
}

void InitializeSlots(const OptimizerRule& rule, size_t dim, float* row) {
  const size_t floats = rule.SlotDim(dim);
  for (size_t slot = 0; slot < rule.slots().size(); ++slot) {
    std::fill_n(row + dim + slot * floats, floats, slot == 0 ? rule.initial_accumulator : 0);
  }
}

void DeriveLinears(const OptimizerRule& rule, size_t dim, float* row) {
  const double rate = rule.learning_rate;
  for (size_t column = 0; column < dim; ++column) {
    const double weight = row[column];
    const double power = rule.rate_power == 0 ? 1 : ExactPow(row[dim + column], -rule.rate_power);
    const double threshold = weight == 0 ? 0 : std::copysign(rule.l1 * rate, weight);
    const double scaled = -weight * (power + rule.beta + 2 * rate * rule.l2) - threshold;
    row[2 * dim + column] = static_cast<float>(rule.linear_times_rate ? scaled : scaled / rate);
  }
}

std::optional<size_t> FindNonFinite(std::span<const float> values) {
  for (size_t i = HWY_DYNAMIC_DISPATCH(SkipFinite)(values.data(), values.size()); i < values.size();
       ++i) {
    if (!std::isfinite(values[i])) return i;
  }
  return std::nullopt;
}

}  // namespace embank
#endif  // HWY_ONCE
