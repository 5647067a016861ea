#include "src/server/pages.h"

#include <memory>

#include "absl/strings/str_cat.h"
#include "src/server/metrics.h"
#include "src/server/server_state.h"
#include "src/server/settling.h"

namespace embank {
namespace {

using Page = HttpServer::Page;

Page Readiness(const ServerState& state) {
  if (state.ready()) return {200, "ready\n"};
  return {503, state.stopping ? "stopping\n" : "recovering\n"};
}

}  // namespace

HttpServer::Pages PagesOf(const ServerState& state, const Metrics& metrics) {
  HttpServer::Pages pages;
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
