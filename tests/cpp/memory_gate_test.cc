#include "src/server/memory_gate.h"

#include <thread>

#include "tests/support/status_matchers.h"

namespace embank {
namespace {

using absl::StatusCode;

TEST(MemoryGateTest, AdmitsWhatFitsAndRunsAnOversizedCallAlone) {
  MemoryGate gate(100);
  auto first = Must(gate.Reserve(60, absl::InfiniteFuture()));
  EXPECT_THAT(gate.Reserve(41, absl::InfinitePast()),
              FailsWith(StatusCode::kUnavailable, "memory"));
  EXPECT_OK(gate.Reserve(40, absl::InfinitePast()));
  std::jthread oversized([&] {
    const auto all = Must(gate.Reserve(1000, absl::InfiniteFuture()));
    EXPECT_EQ(gate.used_bytes(), 100);
  });
  first.Release();
  oversized.join();
  EXPECT_EQ(gate.used_bytes(), 0);
}

}  // namespace
}  // namespace embank
