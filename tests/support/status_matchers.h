#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <utility>

#include "absl/status/statusor.h"

namespace embank {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

#define ASSERT_OK(result) ASSERT_EQ(::embank::StatusOf(result), absl::OkStatus())
#define EXPECT_OK(result) EXPECT_EQ(::embank::StatusOf(result), absl::OkStatus())

// The value of a call that is to succeed. If it does not, the test fails there and then.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

MATCHER_P2(FailsWith, code, words, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code && status.message().find(words) != absl::string_view::npos;
}

}  // namespace embank
