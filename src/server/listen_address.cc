#include "src/server/listen_address.h"

#include <netdb.h>

#include <array>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace embank {

absl::StatusOr<ListenAddress> ListenAddress::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  ListenAddress address;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "'%s' is no address; write HOST:PORT, such as 127.0.0.1:7421, with a port up to 65535",
        text));
  }
  const absl::string_view bracketed = absl::string_view(text).substr(0, colon);
  const std::string host(absl::StripSuffix(absl::StripPrefix(bracketed, "["), "]"));
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot resolve '%s' (%s); give an address of this machine", host, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const addrinfo* chosen = found;
  for (const addrinfo* next = found; next != nullptr; next = next->ai_next) {
    if (chosen->ai_family != AF_INET && next->ai_family == AF_INET) chosen = next;
  }
  std::array<char, NI_MAXHOST> numeric{};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, numeric.data(), numeric.size(), nullptr, 0,
              NI_NUMERICHOST);
  address.host =
      chosen->ai_family == AF_INET6 ? absl::StrFormat("[%s]", numeric.data()) : numeric.data();
  address.is_loopback = absl::StartsWith(address.host, "127.") || address.host == "[::1]";
  return address;
}

}  // namespace embank
