#include "storage/base/executor.h"

#include <sched.h>

#include <future>
#include <memory>
#include <set>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace embank {
namespace {

using Cores = std::set<int>;

Cores AllowedCores() {
  cpu_set_t mask = {};
  EXPECT_EQ(sched_getaffinity(0, sizeof(mask), &mask), 0);
  Cores cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.insert(core);
  }
  return cores;
}

Cores AnswerFrom(void (*run)(std::function<void()>), const std::function<Cores()>& ask) {
  const auto answer = std::make_shared<std::promise<Cores>>();
  run([answer, ask] { answer->set_value(ask()); });
  return answer->get_future().get();
}

TEST(BackgroundTest, ATaskRunsOnItsCallersCore) {
  const Cores cores = AnswerFrom(RunOnThisCore, [] {
    const Cores callers = AllowedCores();
    EXPECT_EQ(AnswerFrom(RunOnThisCore, AllowedCores), callers);
    return AllowedCores();
  });
  EXPECT_THAT(cores, testing::AllOf(testing::SizeIs(1), testing::IsSubsetOf(AllowedCores())));
}

TEST(BackgroundTest, ABoundThreadDoesNotPassItsBindingOn) {
  EXPECT_EQ(AnswerFrom(RunOnThisCore, [] { return AnswerFrom(RunInBackground, AllowedCores); }),
            AllowedCores());
}

}  // namespace
}  // namespace embank
