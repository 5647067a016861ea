// The verb `follow`.

#include <unistd.h>

#include <csignal>
#include <iostream>

#include "absl/strings/str_format.h"
#include "src/cli/commands.h"
#include "src/client/client.h"
#include "src/client/connection.h"
#include "src/client/follower.h"
#include "src/monitoring/follower_metrics.h"
#include "src/monitoring/http_server.h"
#include "src/table/table.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

class ConnectedSide final : public Follower::Side {
 public:
  ConnectedSide(const std::string& addresses, const std::string& namespace_name,
                double timeout_seconds, Credentials credentials)
      : connection_(Connection::Open(
            addresses, namespace_name.empty() ? ClientOptions().namespace_name : namespace_name,
            absl::Seconds(timeout_seconds), std::nullopt, std::move(credentials))) {}

  const std::string& namespace_name() const override { return connection_->namespace_name(); }
  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response) override {
    return connection_->Call(method, request, response);
  }
  absl::Status Retrieve(
      v1::RetrieveRequest request,
      absl::FunctionRef<absl::Status(const v1::RetrieveResponse&)> visit) override {
    return connection_->Retrieve(std::move(request), visit);
  }

 private:
  const std::shared_ptr<Connection> connection_;
};

// Logs each problem once, and its end.
class ProblemLog {
 public:
  void Note(const std::string& subject, const absl::Status& status) {
    if (std::exchange(codes_[subject], status.code()) == status.code()) return;
    status.ok() ? LogInfo(subject + ": following again")
                : LogWarning(absl::StrCat(subject, ": ", status.message()));
  }

 private:
  std::map<std::string, absl::StatusCode> codes_;
};

// The copies have all that the follower knows, so there is nothing to finish.
void ExitAtOnce(int /*signal*/) { _exit(0); }

}  // namespace

absl::Status Follow(const Common& common, const FollowFlags& flags) {
  if (common.json) LogAsJson();
  ASSIGN_OR_RETURN(Credentials credentials, LoadCredentials(flags.token_file, flags.tls));
  ConnectedSide source(flags.from, flags.namespace_name.value_or(common.namespace_name),
                       common.timeout_seconds, std::move(credentials));
  ConnectedSide target(common.server, common.namespace_name, common.timeout_seconds,
                       common.credentials);
  if (flags.from == common.server && source.namespace_name() == target.namespace_name()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "namespace '%s' at %s would follow itself; give another --server or --namespace",
        source.namespace_name(), flags.from));
  }
  FollowerMetrics metrics;
  std::unique_ptr<HttpServer> port;
  if (!flags.metrics.empty()) {
    ASSIGN_OR_RETURN(port, HttpServer::Start(flags.metrics, {{"/metrics", [&](absl::string_view) {
                                                                return HttpServer::Page{
                                                                    .body = metrics.Render()};
                                                              }}}));
    std::cout << "metrics on http://" << flags.metrics.substr(0, flags.metrics.rfind(':')) << ':'
              << port->port() << "/metrics\n"
              << std::flush;
  }
  if (!flags.once &&
      (std::signal(SIGTERM, ExitAtOnce) == SIG_ERR || std::signal(SIGINT, ExitAtOnce) == SIG_ERR))
    return absl::InternalError("cannot set up the handling of signals");

  Follower follower(source, target, {flags.tables, flags.weights_only});
  ProblemLog problems;
  while (true) {
    const absl::Time start = Now();
    const auto outcomes = follower.Pass();
    if (flags.once || !Follower::IsPassing(outcomes.status())) RETURN_IF_ERROR(outcomes.status());
    problems.Note("the tables", outcomes.status());
    if (outcomes.ok()) {
      std::map<std::string, FollowerMetrics::Progress> progress;
      for (const auto& [name, outcome] : *outcomes) {
        if (flags.once) RETURN_IF_ERROR(Annotate(outcome.status, TableLabel(name)));
        problems.Note(TableLabel(name), outcome.status);
        if (outcome.has_started_again)
          LogInfo(absl::StrFormat("copied all %d rows of %s", outcome.rows, TableLabel(name)));
        progress[name] = {outcome.status.ok(), outcome.rows, outcome.has_started_again};
      }
      metrics.NotePass(start, progress);
    }
    if (flags.once) return absl::OkStatus();
    Sleep(std::max(start + absl::Seconds(flags.interval_seconds) - Now(), absl::ZeroDuration()));
  }
}

}  // namespace embank::cli
