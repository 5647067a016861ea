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

// Steps whole vectors of columns from `column` on, and advances it. False: a result is not finite.
template <Kind kKind, class D>
HWY_INLINE bool StepColumns(D d, const OptimizerRule& rule, float rate, size_t dim, size_t& column,
                            const float* HWY_RESTRICT gradients, const float* HWY_RESTRICT row,
                            float* HWY_RESTRICT result) {
  using V = hn::Vec<D>;
  const float decay = rule.decay_times_rate ? rule.weight_decay * rate : rule.weight_decay;
  V poison = hn::Zero(d);  // x - x is zero for a finite x, and NaN otherwise.
  for (; column + hn::Lanes(d) <= dim; column += hn::Lanes(d)) {
    const V gradient = Bounded(hn::LoadU(d, gradients + column), hn::Set(d, rule.gradient_min),
                               hn::Set(d, rule.gradient_max));
    V weight = hn::LoadU(d, row + column);
    if (decay != 0) weight = hn::Sub(weight, hn::Mul(hn::Set(d, decay), weight));

    if constexpr (kKind == Kind::kSgd) {
      weight = hn::Sub(weight, hn::Mul(hn::Set(d, rate), gradient));
    } else {
      V accumulator = hn::LoadU(d, row + dim + column);
      if constexpr (kKind == Kind::kAdagrad) {
        accumulator = hn::Add(accumulator, hn::Mul(gradient, gradient));
        const V root = hn::Add(hn::Sqrt(accumulator), hn::Set(d, rule.epsilon));
        weight = hn::Sub(weight, QuotientOrZero(d, hn::Mul(hn::Set(d, rate), gradient), root));
      } else {
        V linear = hn::LoadU(d, row + 2 * dim + column);
        weight = Ftrl(d, rule, rate, gradient, weight, accumulator, linear);
        poison = hn::Add(poison, hn::Sub(linear, linear));
        hn::StoreU(linear, d, result + 2 * dim + column);
      }
      poison = hn::Add(poison, hn::Sub(accumulator, accumulator));
      hn::StoreU(accumulator, d, result + dim + column);
    }
    weight = Bounded(weight, hn::Set(d, rule.weight_min), hn::Set(d, rule.weight_max));
    poison = hn::Add(poison, hn::Sub(weight, weight));
    hn::StoreU(weight, d, result + column);
  }
  return hn::AllTrue(d, hn::Eq(poison, hn::Zero(d)));
}

template <Kind kKind>
bool StepRow(const OptimizerRule& rule, float rate, size_t dim, const float* gradients,
             const float* row, float* result) {
  size_t column = 0;
  return StepColumns<kKind>(hn::ScalableTag<float>(), rule, rate, dim, column, gradients, row,
                            result) &&
         StepColumns<kKind>(hn::CappedTag<float, 1>(), rule, rate, dim, column, gradients, row,
                            result);
}

decltype(&StepRow<Kind::kSgd>) KernelFor(Kind kind) {
  switch (kind) {
    case Kind::kSgd:
      return &StepRow<Kind::kSgd>;
    case Kind::kAdagrad:
      return &StepRow<Kind::kAdagrad>;
    case Kind::kFtrl:
      return &StepRow<Kind::kFtrl>;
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

std::span<const char* const> OptimizerRule::slots() const {
  static constexpr std::array<const char*, 2> kNames = {"accumulators", "linears"};
  switch (kind) {
    case Kind::kSgd:
      return {};
    case Kind::kAdagrad:
      return std::span(kNames).first(1);
    case Kind::kFtrl:
      return kNames;
  }
  return {};
}

Stepper::Stepper(const OptimizerRule& rule, size_t dim, float learning_rate)
    : rule_(rule),
      dim_(dim),
      learning_rate_(learning_rate),
      kernel_(HWY_DYNAMIC_DISPATCH(KernelFor)(rule.kind)),
      result_(dim * (1 + rule.slots().size())) {}

std::span<const float> Stepper::Step(const float* gradient, const float* row) {
  if (!kernel_(rule_, learning_rate_, dim_, gradient, row, result_.data())) return {};
  return result_;
}

void InitializeSlots(const OptimizerRule& rule, size_t dim, float* row) {
  for (size_t slot = 0; slot < rule.slots().size(); ++slot) {
    std::fill_n(row + (1 + slot) * dim, dim, slot == 0 ? rule.initial_accumulator : 0);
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
