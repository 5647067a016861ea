#include "src/checkpoint/pruning.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace embank {
namespace {

TEST(PruningTest, SelectsAllButTheNewestWithThePrefix) {
  v1::CheckpointList all;
  // Oldest first, which is not the order of the names.
  for (const char* name : {"step-9", "best", "step-10", "my-step-1", "step-2"}) {
    all.add_checkpoints()->set_name(name);
  }
  const struct {
    size_t keep;
    std::string prefix;
    std::vector<std::string> expected;
  } cases[] = {
      {0, "", {"step-9", "best", "step-10", "my-step-1", "step-2"}},
      {3, "", {"step-9", "best"}},
      {1, "step-", {"step-9", "step-10"}},
      {3, "step-", {}},
      {SIZE_MAX, "", {}},
      {0, "best", {"best"}},
      {0, "other", {}},
  };
  for (const auto& c : cases) {
    const v1::CheckpointList selected = SelectForPruning(all, c.keep, c.prefix);
    std::vector<std::string> names;
    for (const v1::CheckpointInfo& info : selected.checkpoints()) names.push_back(info.name());
    EXPECT_EQ(names, c.expected) << "keep " << c.keep << ", prefix '" << c.prefix << "'";
  }
}

}  // namespace
}  // namespace embank
