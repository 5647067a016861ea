#include "src/table/table.h"

#include <hwy/targets.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "src/table/exact_math.h"
#include "storage/base/bytes.h"
#include "storage/base/checksum.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"

namespace embank {
namespace {

std::shared_ptr<const Table> MakeTable(const std::string& text, int dim) {
  v1::TableDefinition definition = Definition("name: 't' " + text);
  definition.set_dim(dim);
  return Must(Table::Make(1, definition));
}

// Trains rows of many widths on awkward gradients, and returns a checksum of all their states.
uint32_t TrainingDigest(const std::string& optimizer) {
  constexpr std::array kAwkward = {0.0F, -0.0F, 1e-40F, -1e-23F, 3e19F, -3e38F, 0.5F, -0.5F};
  std::mt19937 random(1);
  uint32_t digest = 0;
  for (const int dim : {1, 2, 3, 4, 7, 8, 15, 16, 17, 33, 64, 131}) {
    const auto table = MakeTable("optimizer { " + optimizer + " }", dim);
    Stepper stepper(table->rule(), dim, table->rule().learning_rate, /*step=*/dim);
    std::vector<float> row(table->floats_per_row());
    std::vector<float> gradient(dim);
    for (int step = 0; step < 200; ++step) {
      if (step % 10 == 0) table->Initialize(static_cast<int64_t>(MixId(step)), row);
      for (float& value : gradient) value = static_cast<float>(random() % 4001) / 1000 - 2;
      const size_t column = random() % dim;
      gradient[column] = kAwkward[random() % kAwkward.size()];
      std::ranges::copy(stepper.Step(gradient.data(), row.data()), row.begin());
      digest = Crc32c(AsBytes(row), digest);
    }
  }
  return digest;
}

// Journals are replayed through these rules, so the digests must never change.
TEST(OptimizerTest, EveryVectorTargetGivesTheSameBitsAsEveryRelease) {
  const std::pair<const char*, uint32_t> rules[] = {
      {"sgd {} learning_rate: 0.1", 0x731d44ad},
      {"sgd {} learning_rate: 2 weight_decay_factor: 0.01 clip_weight_min: 0", 0x0f305786},
      {"adagrad {} learning_rate: 0.1", 0xb01e56e8},
      {"adagrad { initial_accumulator_value: 0 } clip_gradient_min: -0 clip_gradient_max: 1",
       0x51397bcf},
      {"adagrad { epsilon: 0.01 } weight_decay_factor: 0.5 "
       "multiply_weight_decay_factor_by_learning_rate: true",
       0xde47cf22},
      {"ftrl {} learning_rate: 0.1", 0x63d19af3},
      {"ftrl { initial_accumulator_value: 0 l1_regularization_strength: 0.6 beta: 0.5 }",
       0xa02130d5},
      {"ftrl { learning_rate_power: -0.7 l2_regularization_strength: 0.25 "
       "l2_shrinkage_regularization_strength: 0.1 multiply_linear_by_learning_rate: true }",
       0x49a9416b},
      {"ftrl { learning_rate_power: 0 } clip_weight_max: 0.1", 0xde03e514},
      {"adam {} learning_rate: 0.1", 0x472a623e},
      {"adam { beta_1: 0.5 epsilon: 0 sum_inside_sqrt: false bias_correction: true } "
       "weight_decay_factor: 0.01",
       0x95b35093},
      {"momentum {}", 0x7019a0bb},
      {"momentum { use_nesterov: true } clip_gradient_max: 1 clip_weight_min: -0.5", 0x29b6b74b},
      {"adagrad_momentum {} learning_rate: 0.1", 0x272997cd},
      {"adagrad_momentum { momentum: 0.9 use_nesterov: true exponent: 3 beta2: 0.99 epsilon: 0 }",
       0xdea6a66c},
      {"rowwise_adagrad {} learning_rate: 0.1", 0x021ca23a},
      {"rowwise_adagrad { epsilon: 0 } clip_gradient_min: -1 clip_gradient_max: 1 "
       "weight_decay_factor: 0.1",
       0xb783f9b4},
  };
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    std::cout << "checking " << hwy::TargetName(target) << '\n';
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    for (const auto& [optimizer, digest] : rules) {
      EXPECT_EQ(TrainingDigest(optimizer), digest) << hwy::TargetName(target) << ": " << optimizer;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(OptimizerTest, AStepThatOverflowsInAnyColumnYieldsNothing) {
  for (const std::string kind :
       {"adagrad", "ftrl", "adam", "adagrad_momentum", "rowwise_adagrad"}) {
    const auto table = MakeTable("optimizer { " + kind + " {} }", 19);
    std::vector<float> row(table->floats_per_row());
    table->Initialize(0, row);
    Stepper stepper(table->rule(), 19, 0.1F);
    for (int column = 0; column < 19; ++column) {
      std::vector<float> gradient(19, 1);
      EXPECT_FALSE(stepper.Step(gradient.data(), row.data()).empty()) << kind;
      gradient[column] = 1e30F;
      EXPECT_TRUE(stepper.Step(gradient.data(), row.data()).empty()) << kind;
    }
  }
}

TEST(OptimizerTest, DerivedLinearsKeepLoadedWeightsThroughAStep) {
  for (const std::string options :
       {"", "l1_regularization_strength: 0.6 l2_regularization_strength: 0.2 beta: 1",
        "multiply_linear_by_learning_rate: true l1_regularization_strength: 0.6",
        "learning_rate_power: -0.3", "learning_rate_power: 0"}) {
    const auto table = MakeTable("optimizer { learning_rate: 0.05 ftrl { " + options + " } }", 3);
    std::vector<float> row = {0.7F, -1.5F, 0, 0.1F, 4, 2, 0, 0, 0};
    DeriveLinears(table->rule(), 3, row.data());
    Stepper stepper(table->rule(), 3, 0.05F);
    const std::vector<float> zeros(3);
    const std::span<const float> after = stepper.Step(zeros.data(), row.data());
    for (int i = 0; i < 3; ++i) EXPECT_NEAR(after[i], row[i], 1e-6) << options;
  }
}

TEST(OptimizerTest, FindsTheFirstNonFiniteValueAnywhere) {
  for (size_t at = 0; at < 70; ++at) {
    std::vector<float> values(70, std::numeric_limits<float>::max());
    EXPECT_EQ(FindNonFinite(values), std::nullopt);
    values.back() = NAN;
    values[at] = at % 2 == 0 ? NAN : -INFINITY;
    EXPECT_EQ(FindNonFinite(values), at);
  }
}

TEST(InitializerTest, HasTheStatedDistributionOverAllOfInt64) {
  const auto table = MakeTable("initializer { truncated_normal { stddev: 2 } }", 300);
  std::vector<float> row(300);
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < 500; ++i) {
    table->Initialize(static_cast<int64_t>(MixId(i)), row);
    for (const float value : row) {
      ASSERT_LT(std::abs(value), 4);
      sum += value;
      squares += value * value;
    }
  }
  EXPECT_NEAR(sum / 150'000, 0, 0.02);
  EXPECT_NEAR(std::sqrt(squares / 150'000), 2 * 0.8796, 0.02);
}

TEST(ExactMathTest, AgreesWithTheCLibrary) {
  std::mt19937 random(2);
  for (int i = 0; i < 100'000; ++i) {
    const float unit = static_cast<float>(1 + random() % 0x7fffff) * 0x1p-23F;
    ASSERT_NEAR(ExactLog(unit), std::log(double{unit}), 3e-7 * -std::log(unit));
    const SineAndCosine angle = ExactSineAndCosine(unit);
    ASSERT_NEAR(angle.sine, std::sin(2 * std::numbers::pi * unit), 2e-7);
    ASSERT_NEAR(angle.cosine, std::cos(2 * std::numbers::pi * unit), 2e-7);
    const auto base = std::bit_cast<float>(static_cast<uint32_t>(random() % 0x7f800000));
    ASSERT_FLOAT_EQ(ExactPow(base, 3 * unit), std::pow(base, 3 * unit)) << base << " " << unit;
  }
}

TEST(QuantizationTest, EveryHalfIsExactAndATieGoesToTheEvenOne) {
  for (const auto& [narrow, widen] :
       {std::pair(&ToFloat16, &FromFloat16), std::pair(&ToBfloat16, &FromBfloat16)}) {
    std::vector<uint16_t> bits(1 << 16);
    std::iota(bits.begin(), bits.end(), 0);
    std::vector<float> values(bits.size());
    widen(bits, values);
    const auto rounded = [narrow = narrow](float value) {
      uint16_t result = 0;
      narrow({&value, 1}, {&result, 1});
      return result;
    };
    for (size_t i = 0; i < bits.size(); ++i) {
      if (std::isnan(values[i])) {
        ASSERT_TRUE(std::isnan(values[rounded(values[i])])) << i;
        continue;
      }
      ASSERT_EQ(rounded(values[i]), i);
      if (!std::isfinite(values[i + 1])) continue;
      const float tie = values[i] + (values[i + 1] - values[i]) / 2;
      ASSERT_EQ(rounded(tie), i + i % 2);
      ASSERT_EQ(rounded(std::nextafter(tie, values[i])), i);
      ASSERT_EQ(rounded(std::nextafter(tie, values[i + 1])), i + 1);
    }
    EXPECT_TRUE(std::isnan(values[rounded(std::bit_cast<float>(0x7f800001))]));
  }
}

TEST(QuantizationTest, AFittedRowIsWithinHalfAStepAtAnyMagnitude) {
  std::mt19937 random(3);
  for (int exponent = -149; exponent < 128; ++exponent) {
    for (const float shift : {-1.0F, -0.3F, 0.0F}) {
      std::vector<float> row(9);
      for (float& value : std::span(row).subspan(1)) {
        value = std::ldexp(static_cast<float>(random() % 1001) / 1000 + shift, exponent);
      }
      const AffineInt8 fitted = AffineInt8::Fit(row);
      std::vector<int8_t> quantized(row.size());
      std::vector<float> restored(row.size());
      fitted.Quantize(row, quantized);
      fitted.Dequantize(quantized, restored);
      ASSERT_EQ(restored[0], 0);
      ASSERT_THAT(restored, testing::Pointwise(testing::FloatNear(0.501F * fitted.scale), row));
      if (exponent > -100) ASSERT_LE(fitted.scale, std::ldexp(1.001F / 255, exponent));
    }
  }
}

TEST(PartitionTest, TheMixerNeverChangesAndSpreadsStridedIds) {
  EXPECT_EQ(MixId(static_cast<int64_t>(0x9e3779b97f4a7c15)), 0xe220a8397b1dcdaf);
  std::array<int, 8> counts{};
  for (int64_t i = 0; i < 8000; ++i) ++counts[ShardOf(i << 20, 8)];
  for (const int count : counts) EXPECT_NEAR(count, 1000, 120);
}

}  // namespace
}  // namespace embank
