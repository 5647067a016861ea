#include "src/server/pages.h"

#include "src/server/metrics.h"
#include "src/server/server_state.h"

namespace embank {

HttpServer::Pages PagesOf(const ServerState& state, const Metrics& metrics) {
  using Page = HttpServer::Page;
  HttpServer::Pages pages;
  pages["/metrics"] = [&metrics] {
    return Page{200, metrics.Render(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  pages["/healthz"] = [] { return Page{200, "ok\n"}; };
  pages["/readyz"] = [&state] {
    if (state.ready()) return Page{200, "ready\n"};
    return Page{503, state.stopping ? "stopping\n" : "recovering\n"};
  };
  return pages;
}

}  // namespace embank
