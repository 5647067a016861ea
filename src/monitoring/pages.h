// What the metrics port serves.

#pragma once

#include "src/monitoring/http_server.h"

namespace embank {

class Metrics;
class ObservedServer;

// Both arguments outlive the pages, which keep threads of their own.
HttpServer::Pages PagesOf(const ObservedServer& server, const Metrics& metrics);

}  // namespace embank
