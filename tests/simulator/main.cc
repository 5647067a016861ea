// The simulator's command, which runs seeds side by side and reports on them.

#include <sys/wait.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <limits>
#include <list>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "storage/base/checksum.h"
#include "tests/simulator/scenarios.h"
#include "tests/simulator/seed_process.h"

namespace embank::sim {
namespace {

constexpr size_t kLastLinesShown = 40;
constexpr uint64_t kSeedsPerScenario = 3;

struct Flags {
  uint64_t seed = 1;
  uint64_t seeds = 0;
  uint64_t faults = 2000;
  size_t jobs = std::max(1U, std::thread::hardware_concurrency());
  std::string scenario;
  bool trace = false;
  bool keep_going = false;
};

void ReportFailure(const Flags& flags, const SeedProcess& process) {
  const std::string trace = process.ReadTrace();
  const std::vector<absl::string_view> lines = absl::StrSplit(trace, '\n', absl::SkipEmpty());
  const size_t shown = std::min(lines.size(), flags.keep_going ? 1 : kLastLinesShown);
  if (!flags.trace) std::cout << absl::StrJoin(lines.end() - shown, lines.end(), "\n") << "\n";
  std::cout << absl::StrFormat(
                   "Seed %d has failed. For its whole trace: ./dev simulate%s --seed %d "
                   "--seeds 1 --trace",
                   process.seed(), flags.scenario.empty() ? "" : " --scenario " + flags.scenario,
                   process.seed())
            << "\n"
            << std::flush;
}

void ReportTotals(const Tally& total, const std::map<std::string, int>& layouts, double seconds) {
  for (size_t kind = 0; kind < Faults::kKinds; ++kind)
    absl::PrintF("%9d %s\n", total.faults[kind], Faults::kAll[kind].name);
  absl::PrintF("Seeds by layout: %s.\n", absl::StrJoin(layouts, ", ", absl::PairFormatter(": ")));
  absl::PrintF(
      "%d updates were acknowledged, and %d lookups, %d restores and %d copies were checked, in "
      "%.1f hours of "
      "virtual time. %d messages were lost, late or repeated.\n",
      total.updates, total.lookups, total.restores, total.copies, total.seconds / 3600,
      total.disturbed_messages);
  absl::PrintF("%d faults took %.1f s, which is %.0f a second.\n", total.total_faults(), seconds,
               static_cast<double>(total.total_faults()) / seconds);
}

// What is kept of a seed's run for the digest.
struct SeedSummary {
  uint64_t faults = 0;
  uint32_t trace_checksum = 0;
};

// It leaves out the seeds after those that have had enough faults, since how many of them were
// started depends on the machine.
uint32_t DigestOf(const std::map<uint64_t, SeedSummary>& summaries, uint64_t enough_faults) {
  uint32_t digest = 0;
  for (uint64_t faults = 0; const auto& [seed, summary] : summaries) {
    digest = Crc32c(absl::StrCat(summary.trace_checksum), digest);
    faults += summary.faults;
    if (faults >= enough_faults) break;
  }
  return digest;
}

int Run(const Flags& flags) {
  const std::vector<std::string> scenarios =
      flags.scenario == "all" ? ScenarioNames() : std::vector{flags.scenario};
  const auto simulate = [&](uint64_t seed) {
    if (flags.scenario.empty()) return RunStorms();
    RunScenario(scenarios[seed % scenarios.size()]);
    return Tally();
  };
  const uint64_t seeds = flags.seeds == 0 && !flags.scenario.empty()
                             ? kSeedsPerScenario * scenarios.size()
                             : flags.seeds;
  const absl::Time start = absl::Now();
  Tally total;
  std::map<std::string, int> layouts;
  std::map<uint64_t, SeedSummary> summaries;
  std::list<SeedProcess> running;
  uint64_t begun = 0;
  int failures = 0;
  while (true) {
    const bool wants_more = (failures == 0 || flags.keep_going) &&
                            (seeds > 0 ? begun < seeds : total.total_faults() < flags.faults);
    if (wants_more && running.size() < flags.jobs) {
      std::cout.flush();
      const uint64_t seed = flags.seed + begun++;
      running.emplace_back(seed, [&] { return simulate(seed); });
      continue;
    }
    if (running.empty()) break;
    int status = 0;
    const auto ended = std::ranges::find(running, wait(&status), &SeedProcess::pid);
    const std::string trace = ended->ReadTrace();
    if (flags.trace) std::cout << trace;
    summaries[ended->seed()] = {ended->tally().total_faults(), Crc32c(trace)};
    if (status == 0) {
      total.Add(ended->tally());
      ++layouts[ended->tally().layout.data()];
    } else {
      ++failures;
      ReportFailure(flags, *ended);
    }
    running.erase(ended);
  }
  if (flags.scenario.empty() && !flags.trace && (failures == 0 || flags.keep_going))
    ReportTotals(total, layouts, absl::ToDoubleSeconds(absl::Now() - start));
  absl::PrintF(
      "%d of %d seeds have passed. The digest of the trace is %08x\n", begun - failures, begun,
      DigestOf(summaries, seeds > 0 ? std::numeric_limits<uint64_t>::max() : flags.faults));
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace embank::sim

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  embank::sim::Flags flags;
  std::vector<std::string> scenarios = embank::sim::ScenarioNames();
  scenarios.emplace_back("all");
  CLI::App app("Runs Embank's servers and clients under faults, on virtual time, from a seed.");
  app.option_defaults()->always_capture_default();
  app.add_option("--seed", flags.seed, "The first seed");
  app.add_option("--faults", flags.faults, "Runs seeds until they have had this many faults");
  app.add_option("--seeds", flags.seeds, "Runs this many seeds instead");
  app.add_option("--jobs", flags.jobs, "How many seeds run at once")->check(CLI::PositiveNumber);
  app.add_option("--scenario", flags.scenario, "Runs this script in place of random faults")
      ->check(CLI::IsMember(scenarios));
  app.add_flag("--trace", flags.trace, "Prints the whole trace of each seed");
  app.add_flag("--keep-going", flags.keep_going, "Goes on after a seed has failed");
  CLI11_PARSE(app, argc, argv);
  return embank::sim::Run(flags);
}
