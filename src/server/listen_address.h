#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace embank {

// An address to listen on, with its host resolved to a number.
struct ListenAddress {
  std::string host;  // In brackets if it is an IPv6 address.
  int port = 0;
  bool is_loopback = false;

  // Reads HOST:PORT. A name that has both kinds of address yields its IPv4 one.
  static absl::StatusOr<ListenAddress> Parse(const std::string& text);

  std::string WithPort(int bound_port) const { return host + ":" + std::to_string(bound_port); }
  std::string ToString() const { return WithPort(port); }
};

}  // namespace embank
