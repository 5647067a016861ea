#include "tests/support/s3_script.h"

#include <civetweb.h>

#include <array>
#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace embank {

S3Script::S3Script() {
  mg_callbacks callbacks = {};
  callbacks.begin_request = [](mg_connection* connection) {
    return static_cast<S3Script*>(mg_get_request_info(connection)->user_data)->Serve(connection);
  };
  std::array<const char*, 5> options = {"listening_ports", "127.0.0.1:0", "num_threads", "1"};
  server_ = mg_start(&callbacks, this, options.data());
  if (server_ == nullptr) throw std::runtime_error("cannot listen on loopback");
}

S3Script::~S3Script() { mg_stop(server_); }

std::string S3Script::endpoint() const {
  mg_server_port port = {};
  mg_get_server_ports(server_, 1, &port);
  return absl::StrCat("http://127.0.0.1:", port.port);
}

void S3Script::Play(std::vector<Answer> answers) {
  const absl::MutexLock lock(&mu_);
  answers_ = std::move(answers);
  requests_.clear();
}

std::vector<std::string> S3Script::requests() const {
  const absl::MutexLock lock(&mu_);
  return requests_;
}

int S3Script::Serve(mg_connection* connection) {
  if (mg_get_header(connection, "Expect") != nullptr) {
    mg_printf(connection, "HTTP/1.1 100 Continue\r\n\r\n");
  }
  std::array<char, 16384> ignored{};
  while (mg_read(connection, ignored.data(), ignored.size()) > 0) continue;

  const mg_request_info& request = *mg_get_request_info(connection);
  const absl::MutexLock lock(&mu_);
  const Answer answer =
      requests_.size() < answers_.size() ? answers_[requests_.size()] : Answer{400};
  requests_.push_back(absl::StrCat(request.request_method, " ", request.request_uri));
  if (request.query_string != nullptr)
    absl::StrAppend(&requests_.back(), "?", request.query_string);
  if (answer.status != 0) {
    const std::string reply =
        absl::StrCat("HTTP/1.1 ", answer.status,
                     " -\r\nConnection: close\r\nContent-Length: ", answer.body.size(), "\r\n",
                     answer.header_lines, "\r\n", answer.body);
    mg_write(connection, reply.data(), reply.size());
  }
  return 1;
}

}  // namespace embank
