#include "src/monitoring/pages.h"

#include <memory>
#include <semaphore>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "src/monitoring/metrics.h"
#include "src/monitoring/overview.h"
#include "src/server/server_state.h"
#include "src/monitoring/rollout_gate.h"
#include "src/monitoring/status_page.h"
#include "src/monitoring/throughput.h"

namespace embank {
namespace {

using Page = HttpServer::Page;

// A status page may wait for a peer, and must leave threads for the probes.
constexpr int kMostStatusPagesAtOnce = 2;
using Turns = std::counting_semaphore<kMostStatusPagesAtOnce>;

Page Readiness(const ServerState& state) {
  if (state.ready()) return {200, "ready\n"};
  return {503, state.stopping ? "stopping\n" : "recovering\n"};
}

}  // namespace

HttpServer::Pages PagesOf(const ServerState& state, const Metrics& metrics) {
  HttpServer::Pages pages;
  pages["/"] = [&state, throughput = std::make_shared<Throughput>(metrics),
                turns = std::make_shared<Turns>(kMostStatusPagesAtOnce)] {
    if (!turns->try_acquire()) return Page{503, "Others are loading this page. Try again.\n"};
    const absl::Cleanup release = [&] { turns->release(); };
    return StatusPage(Overview::Of(state), throughput->rates());
  };
  pages["/metrics"] = [&metrics] {
    return Page{200, metrics.Render(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  pages["/healthz"] = [] { return Page{200, "ok\n"}; };
  pages["/readyz"] = [&state] { return Readiness(state); };
  pages["/settledz"] = [&state, settling = std::make_shared<Settling>(state)] {
    Page ready = Readiness(state);
    const std::string obstacle = settling->obstacle();
    if (ready.status != 200 || obstacle.empty()) return ready;
    return Page{503, absl::StrCat("settling: ", obstacle, "\n")};
  };
  return pages;
}

}  // namespace embank
