#include "src/monitoring/http_server.h"

#include <civetweb.h>
#include <netdb.h>

#include <array>
#include <atomic>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "src/transport/socket.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/thread.h"

namespace embank {
namespace {

constexpr absl::string_view kChallenge =
    "WWW-Authenticate: Basic realm=\"Embank: give a token as the password\"\r\n";

std::string TokenOfRequest(const mg_connection* connection) {
  const char* header = mg_get_header(connection, "Authorization");
  if (header == nullptr) return "";
  const std::pair<absl::string_view, absl::string_view> words =
      absl::StrSplit(header, absl::MaxSplits(' ', 1));
  const absl::string_view value = absl::StripAsciiWhitespace(words.second);
  if (absl::EqualsIgnoreCase(words.first, "Bearer")) return std::string(value);
  std::string login;
  if (!absl::EqualsIgnoreCase(words.first, "Basic") || !absl::Base64Unescape(value, &login))
    return "";
  const size_t colon = login.find(':');
  return colon == std::string::npos ? "" : login.substr(colon + 1);
}

int Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& pages = *static_cast<const HttpServer::Pages*>(request.user_data);
  const absl::string_view method = request.request_method;
  const auto found = pages.find(request.local_uri != nullptr ? request.local_uri : "");
  HttpServer::Page page{404, "Not found. Try /, /metrics, /healthz, /readyz or /settledz.\n"};
  if (method != "GET" && method != "HEAD") {
    page = {405, "Only GET and HEAD are allowed.\n"};
  } else if (found != pages.end()) {
    page = found->second(TokenOfRequest(connection));
  }
  const std::string response = absl::StrFormat(
      "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %d\r\nContent-Security-Policy: %s\r\n"
      "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n%s\r\n%s",
      page.status, mg_get_response_code_text(connection, page.status), page.content_type,
      page.body.size(), page.policy, page.status == 401 ? kChallenge : "",
      method == "HEAD" ? "" : page.body);
  mg_write(connection, response.data(), response.size());
  return page.status;
}

// Connects and hangs up. Tells whether anything listens there.
bool Ping(absl::string_view host, int port) {
  const std::string number(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(number.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return lane::Socket::Connect(*found, Now() + absl::Milliseconds(100)).ok();
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address,
                                                              Pages pages) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(pages)));
  std::array options = {"listening_ports",
                        address.c_str(),
                        "num_threads",
                        "4",
                        "request_timeout_ms",
                        "5000",
                        static_cast<const char*>(nullptr)};
  mg_callbacks callbacks = {};
  callbacks.begin_request = Answer;
  server->context_ = mg_start(&callbacks, &server->pages_, options.data());
  if (server->context_ == nullptr) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "cannot serve metrics on %s: the port is in use, or the address is not this machine's; "
        "stop the other server, or give --metrics another address (port 0 picks a free one)",
        address));
  }
  server->host_ = address.substr(0, address.rfind(':'));
  return server;
}

HttpServer::~HttpServer() {
  if (context_ == nullptr) return;
  // CivetWeb 1.15 notices a stop only when a connection comes, or after two seconds.
  std::atomic<bool> stopped = false;
  Thread waker;
  try {
    waker = Thread([&, listening = port()] {
      while (!stopped && Ping(host_, listening)) Sleep(absl::Milliseconds(5));
    });
  } catch (const std::system_error& error) {
    LogWarning(absl::StrCat("the metrics port will be slow to close: ", error.what()));
  }
  mg_stop(context_);
  stopped = true;
}

int HttpServer::port() const {
  mg_server_port bound = {};
  mg_get_server_ports(context_, 1, &bound);
  return bound.port;
}

}  // namespace embank
