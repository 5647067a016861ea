#include "storage/base/executor.h"

#include <sched.h>

#include <array>
#include <atomic>
#include <future>
#include <memory>
#include <set>
#include <thread>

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

Cores AnswerFrom(bool (*run)(std::function<void()>), const std::function<Cores()>& ask) {
  const auto answer = std::make_shared<std::promise<Cores>>();
  EXPECT_TRUE(run([answer, ask] { answer->set_value(ask()); }));
  return answer->get_future().get();
}

TEST(ExecutorTest, ATaskRunsOnItsCallersCore) {
  const Cores cores = AnswerFrom(TryRunOnThisCore, [] {
    const Cores callers = AllowedCores();
    EXPECT_EQ(AnswerFrom(TryRunOnThisCore, AllowedCores), callers);
    return AllowedCores();
  });
  EXPECT_THAT(cores, testing::AllOf(testing::SizeIs(1), testing::IsSubsetOf(AllowedCores())));
}

TEST(ExecutorTest, ABoundThreadDoesNotPassItsBindingOn) {
  EXPECT_EQ(
      AnswerFrom(TryRunOnThisCore, [] { return AnswerFrom(TryRunInBackground, AllowedCores); }),
      AllowedCores());
}

TEST(ExecutorTest, AllPartsRunAndTheLowestErrorIsReturned) {
  std::array<std::atomic<int>, 100> runs = {};
  const absl::Status outcome = ParallelFor(runs.size(), 4, [&](size_t part) {
    ++runs[part];
    return part % 30 == 29 ? absl::InternalError(std::to_string(part)) : absl::OkStatus();
  });
  EXPECT_EQ(outcome, absl::InternalError("29"));
  for (const std::atomic<int>& count : runs) EXPECT_EQ(count, 1);
}

TEST(ExecutorTest, AFullPoolRefusesThreadsAndStillGetsAllWorkDone) {
  const auto release = std::make_shared<Notification>();
  size_t started = 0;
  while (TryRunInBackground([release] { release->WaitForNotification(); })) ++started;
  EXPECT_LE(started, kMostPoolThreads);

  const std::thread::id caller = std::this_thread::get_id();
  EXPECT_EQ(ParallelFor(3,
                        [&](size_t) {
                          return std::this_thread::get_id() == caller ? absl::OkStatus()
                                                                      : absl::InternalError("");
                        }),
            absl::OkStatus());
  EXPECT_EQ(Future<int>([] { return 7; }).Take(), 7);

  const auto ran = std::make_shared<Notification>();
  RunInBackground([ran] { ran->Notify(); });
  EXPECT_FALSE(ran->HasBeenNotified());
  release->Notify();
  ran->WaitForNotification();
}

TEST(ExecutorTest, BackgroundTasksLeaveThreadsForTheWorkThatTheyWaitFor) {
  const auto release = std::make_shared<Notification>();
  for (size_t task = 0; task < 2 * kMostPoolThreads; ++task)
    RunInBackground([release] { release->WaitForNotification(); });
  EXPECT_TRUE(TryRunInBackground([release] { release->Notify(); }));
}

TEST(ExecutorTest, WorkGoesOnWhenTheSystemRefusesThreads) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_without_threads = [] {
    // No stack of this size can be mapped.
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, size_t{1} << 50);
    pthread_setattr_default_np(&attributes);
    size_t done = 0;
    const bool refused = !TryRunInBackground([] {});
    ParallelFor(5, [&](size_t) {
      ++done;
      return absl::OkStatus();
    }).IgnoreError();
    _exit(refused && done == 5 ? 0 : 1);
  };
  EXPECT_EXIT(run_without_threads(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace embank
