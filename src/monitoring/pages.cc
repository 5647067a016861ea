#include "src/monitoring/pages.h"

#include <atomic>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "src/monitoring/metrics.h"
#include "src/monitoring/observed_server.h"
#include "src/monitoring/overview.h"
#include "src/monitoring/rollout_gate.h"
#include "src/monitoring/status_page.h"
#include "src/monitoring/throughput.h"

namespace embank {
namespace {

using Page = HttpServer::Page;

// A status page may wait for a peer, and must leave threads for the probes.
constexpr int kMostStatusPagesAtOnce = 2;

Page Readiness(const ObservedServer& server) {
  if (server.ready()) return {200, "ready\n"};
  return {503, server.stopping ? "stopping\n" : "recovering\n"};
}

Page RefusalOfStatusPage(const absl::Status& refusal) {
  if (absl::IsPermissionDenied(refusal)) {
    return {403, "This page shows all namespaces, and the token is only for some. Use another.\n"};
  }
  return {401,
          "This page needs a token for all namespaces, from the server's --token-file. Give it as "
          "the password, with any user name, or send the header `Authorization: Bearer TOKEN`.\n"};
}

}  // namespace

HttpServer::Pages PagesOf(const ObservedServer& server, const Metrics& metrics) {
  HttpServer::Pages pages;
  pages["/"] = [&server, throughput = std::make_shared<Throughput>(metrics),
                loading = std::make_shared<std::atomic<int>>(0)](absl::string_view token) {
    if (const absl::Status allowed = server.CheckMayViewStatus(token); !allowed.ok())
      return RefusalOfStatusPage(allowed);
    const int others = (*loading)++;
    const absl::Cleanup done = [&] { --*loading; };
    if (others >= kMostStatusPagesAtOnce)
      return Page{503, "Others are loading this page. Try again.\n"};
    return StatusPage(Overview::Of(server), throughput->rates());
  };
  pages["/metrics"] = [&metrics](absl::string_view) {
    return Page{200, metrics.Render(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  pages["/healthz"] = [](absl::string_view) { return Page{200, "ok\n"}; };
  pages["/readyz"] = [&server](absl::string_view) { return Readiness(server); };
  pages["/settledz"] = [&server,
                        rollout_gate = std::make_shared<RolloutGate>(server)](absl::string_view) {
    Page ready = Readiness(server);
    const std::string obstacle = rollout_gate->obstacle();
    if (ready.status != 200 || obstacle.empty()) return ready;
    return Page{503, absl::StrCat("settling: ", obstacle, "\n")};
  };
  return pages;
}

}  // namespace embank
