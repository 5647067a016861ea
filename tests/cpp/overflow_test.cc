// Sums that overflow in the C++ client, which forms them for a call of several messages.

#include <numeric>

#include "tests/support/client_fixture.h"
#include "tests/support/tables.h"

namespace embank {
namespace {

class OverflowTest : public ClientTest {
 protected:
  static constexpr int kDim = 1024;
  static constexpr float kHuge = 3e38F;

  // Gives each id a bag with that weight, and that gradient in every column. The call also has
  // `more` ids from 100 on.
  void Update(const v1::TableInfo& table, const std::vector<int64_t>& ids,
              const std::vector<float>& weights, const std::vector<float>& values, size_t more) {
    std::vector<int64_t> offsets(ids.size() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    std::vector<float> gradients;
    for (const float value : values) gradients.insert(gradients.end(), kDim, value);
    std::vector<int64_t> others(more);
    std::iota(others.begin(), others.end(), 100);
    const std::vector<float> ones(more * kDim, 1);
    ASSERT_OK(client_.Update({{{.table = table,
                                .ids = ids,
                                .gradients = gradients,
                                .bags = BagsView{offsets, v1::Bags::SUM, weights}},
                               {table, others, ones}}}));
  }
};

TEST_F(OverflowTest, ACallOfSeveralMessagesSkipsWhatOneMessageWould) {
  for (const bool sums : {true, false}) {
    for (const size_t more : {1, 1100}) {
      v1::TableDefinition definition = Counter(absl::StrCat("t", sums ? "s" : "", more), kDim);
      definition.mutable_optimizer()->set_sum_duplicates(sums);
      const v1::TableInfo table = Must(client_.CreateTable(definition));
      // The sum of id 1 is infinite, and that of id 3 is NaN.
      Update(table, {1, 1, 2, 3, 3}, {4, 1, 1, 4, -4}, {kHuge, 1, 2, kHuge, kHuge}, more);
      const std::vector<float> rows = Lookup(table, {1, 2, 3, 100});
      for (size_t row = 0; const float weight : {sums ? 0.0F : -1.0F, -2.0F, 0.0F, -1.0F})
        EXPECT_EQ(rows[row++ * kDim], weight) << definition.name();
      EXPECT_EQ(Must(client_.OpenTable(definition.name())).skipped_steps(), sums ? 2 : 3);
    }
  }
}

TEST_F(OverflowTest, OccurrencesThatOverflowCountTowardsAdmission) {
  v1::TableDefinition definition = Counter("t", kDim);
  definition.set_admit_after(3);
  const v1::TableInfo table = Must(client_.CreateTable(definition));
  Update(table, {1, 1, 2, 2, 2, 2}, {}, std::vector(6, kHuge), 1100);
  EXPECT_EQ(Must(client_.OpenTable("t")).skipped_steps(), 1);
  Update(table, {1, 2}, {}, {1, 1}, 0);
  EXPECT_THAT(Counts(table), testing::ElementsAre(testing::Pair(1, 3)));
}

}  // namespace
}  // namespace embank
