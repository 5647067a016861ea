#include "storage/base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <string>

#include "storage/base/simulation.h"

namespace embank {
namespace {

bool as_json = false;

spdlog::logger& Logger() {
  // Never destroyed: RocksDB's threads may log while the process exits.
  static auto* const logger = [] {
    auto* made =
        new spdlog::logger("embank", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
    return made;
  }();
  return *logger;
}

void Log(spdlog::level::level_enum level, absl::string_view message) {
  if (Simulation::active) return Simulation::active->Log(message);
  const std::string text(message);
  Logger().log(level, as_json ? nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                                          nlohmann::json::error_handler_t::replace)
                              : text);
}

}  // namespace

void LogAsJson() {
  as_json = true;
  Logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","message":%v})");
}

void LogInfo(absl::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(absl::string_view message) { Log(spdlog::level::warn, message); }

}  // namespace embank
