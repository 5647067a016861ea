#include "src/store/failure_domains.h"

#include "absl/strings/str_cat.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

TEST(FailureDomainsTest, TheFullestDisksAreTakenToBeLostFirst) {
  EXPECT_EQ(DiskLossesSurvived({1, 2, 3, 4, 5, 6}, 2), 2);
  EXPECT_EQ(DiskLossesSurvived({1, 1, 2, 2, 3, 3}, 2), 1);
  EXPECT_EQ(DiskLossesSurvived({1, 2, 3, 4, 5, 5}, 2), 1);
  EXPECT_EQ(DiskLossesSurvived({1, 2, 3, 3, 3, 4}, 2), 0);
  EXPECT_EQ(DiskLossesSurvived({1, 2, 3, 4, 0, 0}, 1), 1);
}

// Each letter is a server's zone, and a space stands for none.
std::vector<std::string> CrowdedZones(const std::string& zones, ErasureLayout layout) {
  std::vector<DriveReport> drives;
  for (const char zone : zones) {
    const int number = static_cast<int>(drives.size()) + 1;
    drives.push_back({.path = absl::StrCat("s", number),
                      .disk = number,
                      .zone = zone == ' ' ? "" : std::string(1, zone)});
  }
  return NameCrowdedDomains(drives, layout);
}

TEST(FailureDomainsTest, AZoneIsNamedOnlyIfOneStripeCanHaveTooManyPiecesInIt) {
  using testing::StartsWith;
  EXPECT_THAT(CrowdedZones("aabbcc", {4, 2}), testing::IsEmpty());
  EXPECT_THAT(CrowdedZones("aaaaabbbbcc", {4, 2}), testing::IsEmpty());
  EXPECT_THAT(CrowdedZones("aaaa    ", {4, 2}), testing::IsEmpty());
  EXPECT_THAT(CrowdedZones("aaa", {3, 0}), testing::IsEmpty());
  EXPECT_THAT(CrowdedZones("aab", {2, 1}),
              testing::ElementsAre(StartsWith("zone a (s1, s2) holds up to 2 pieces")));
  EXPECT_THAT(CrowdedZones("aaaabbbc", {4, 2}),
              testing::ElementsAre(StartsWith("zone a (s1, s2, s3, s4) holds up to 3"),
                                   StartsWith("zone b")));
}

}  // namespace
}  // namespace embank
