#include "storage/base/background_pause.h"

#include <gtest/gtest.h>

namespace embank {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);

// Asks for the pause at every tick of that long a time, and returns for how long it was on.
absl::Duration Demand(BackgroundPause& pause, absl::Duration& now, absl::Duration time) {
  absl::Duration paused;
  for (const absl::Duration end = now + time; now < end; now += kTick) {
    pause.Extend(now);
    if (pause.IsOn(now)) paused += kTick;
  }
  return paused;
}

TEST(BackgroundPauseTest, EndsUnlessItIsExtended) {
  BackgroundPause pause;
  const absl::Duration now = absl::Hours(1);
  EXPECT_FALSE(pause.IsOn(now));
  pause.Extend(now);
  EXPECT_TRUE(pause.IsOn(now + BackgroundPause::kStep - kTick));
  EXPECT_FALSE(pause.IsOn(now + BackgroundPause::kStep));
}

TEST(BackgroundPauseTest, LeavesHalfOfTheTimeUnderEndlessDemandAndRecoversAfterIt) {
  BackgroundPause pause;
  absl::Duration now = absl::Hours(1);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(Demand(pause, now, BackgroundPause::kLongest), BackgroundPause::kLongest);
    const absl::Duration paused = Demand(pause, now, absl::Seconds(100));
    EXPECT_LE(paused, absl::Seconds(50));
    EXPECT_GE(paused, absl::Seconds(45));
    now += absl::Hours(1);
  }
}

}  // namespace
}  // namespace embank
