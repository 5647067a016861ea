#include "storage/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <string_view>

namespace embank {
namespace {

void Log(spdlog::level::level_enum level, absl::string_view message) {
  // Never destroyed: RocksDB's threads may log while the process exits.
  static auto* const logger = [] {
    auto* made =
        new spdlog::logger("embank", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
    return made;
  }();
  logger->log(level, std::string_view(message.data(), message.size()));
}

}  // namespace

void LogInfo(absl::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(absl::string_view message) { Log(spdlog::level::warn, message); }

}  // namespace embank
