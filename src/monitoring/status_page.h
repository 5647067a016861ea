// The page at `/` of the metrics port.

#pragma once

#include <span>

#include "src/monitoring/http_server.h"

namespace embank {

struct Overview;
struct Traffic;

// One document, with a policy that lets it load nothing else and run no script. `rates` are those
// of Throughput.
HttpServer::Page StatusPage(const Overview& overview, std::span<const Traffic> rates);

}  // namespace embank
