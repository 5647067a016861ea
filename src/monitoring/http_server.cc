#include "src/monitoring/http_server.h"

#include <civetweb.h>

#include <array>

#include "absl/strings/str_format.h"

namespace embank {
namespace {

int Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& pages = *static_cast<const HttpServer::Pages*>(request.user_data);
  const absl::string_view method = request.request_method;
  const auto found = pages.find(request.local_uri != nullptr ? request.local_uri : "");
  HttpServer::Page page{404, "Not found. Try /, /metrics, /healthz, /readyz or /settledz.\n"};
  if (method != "GET" && method != "HEAD") {
    page = {405, "Only GET and HEAD are allowed.\n"};
  } else if (found != pages.end()) {
    page = found->second();
  }
  const std::string response = absl::StrFormat(
      "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %d\r\nContent-Security-Policy: %s\r\n"
      "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n%s",
      page.status, mg_get_response_code_text(connection, page.status), page.content_type,
      page.body.size(), page.policy, method == "HEAD" ? "" : page.body);
  mg_write(connection, response.data(), response.size());
  return page.status;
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
  return server;
}

HttpServer::~HttpServer() {
  if (context_ != nullptr) mg_stop(context_);
}

int HttpServer::port() const {
  mg_server_port bound = {};
  mg_get_server_ports(context_, 1, &bound);
  return bound.port;
}

}  // namespace embank
