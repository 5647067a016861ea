// The metrics port.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct mg_context;

namespace embank {

// Answers GET and HEAD for a few fixed paths, from its start until it is destroyed.
class HttpServer {
 public:
  // The Content-Security-Policy that allows nothing.
  static constexpr char kStrictPolicy[] =
      "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

  struct Page {
    int status = 200;
    std::string body;
    std::string content_type = "text/plain; charset=utf-8";
    std::string policy = kStrictPolicy;
  };
  // By path. They are called from several threads, with the request's token: a bearer token, the
  // password of basic authentication, or nothing. A status of 401 has a browser ask for it.
  using Pages = std::map<std::string, std::function<Page(absl::string_view token)>>;

  // `address` is a numeric HOST:PORT.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address, Pages pages);
  ~HttpServer();

  int port() const;

 private:
  explicit HttpServer(Pages pages) : pages_(std::move(pages)) {}

  Pages pages_;
  std::string host_;
  mg_context* context_ = nullptr;
};

}  // namespace embank
