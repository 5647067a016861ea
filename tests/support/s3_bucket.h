// The bucket on loopback that tests/python/s3_server.py provides to the command that it runs.

#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace embank {

inline bool HasTestBucket() { return std::getenv("EMBANK_TEST_BUCKET") != nullptr; }

// The URL of a prefix that no other test of this process has.
inline std::string NewTestPrefix() {
  if (!HasTestBucket()) throw std::runtime_error("run this through tests/python/s3_server.py");
  static int count = 0;
  return std::getenv("EMBANK_TEST_BUCKET") + ("/test/" + std::to_string(++count));
}

}  // namespace embank
