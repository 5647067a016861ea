#include "src/monitoring/status_page.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "src/monitoring/metrics.h"
#include "src/monitoring/overview.h"
#include "src/monitoring/status_map.h"
#include "src/monitoring/status_report.h"
#include "src/monitoring/status_style.h"
#include "src/monitoring/status_widgets.h"
#include "src/table/definition.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

using namespace widgets;
using absl::StrCat;
using Status = v1::GetStatusResponse;

constexpr int kReloadSeconds = 10;
constexpr size_t kAveragedSeconds = 10;
constexpr int kMostProblems = 8;
// These two are for each namespace.
constexpr size_t kMostTables = 50;
constexpr size_t kMostCheckpoints = 5;

struct Verdict {
  absl::string_view tone;
  absl::string_view word;
  absl::string_view meaning;
};

Verdict Classify(const Overview& overview) {
  if (overview.stopping)
    return {kWarn, "Stopping", "The server is finishing its calls and storing its shards."};
  if (!overview.status) {
    return {kWarn, "Recovering",
            "The server is replaying its journals or, in a cluster, waiting for etcd and the "
            "other founders. Clients wait meanwhile. Its log says what it is at."};
  }
  const Status& status = *overview.status;
  const v1::Redundancy& redundancy = status.redundancy();
  if (!overview.ready)
    return {kBad, "Not serving", "This server has no lease, and what it shows may be out of date."};
  if (redundancy.lost_files() > 0)
    return {kBad, "Files lost", "Some tables or checkpoints need files that cannot be read."};
  if (!redundancy.damage().empty())
    return {kWarn, "Rebuilding", "Some working copies are damaged. Calls that need them wait."};
  if (!std::ranges::all_of(status.shards(), &std::string::empty, &Status::Shard::problem))
    return {kBad, "Failing", "Some shards have no server or cannot write."};
  if (!overview.writable) return {kBad, "Read-only", "Updates are refused. Lookups go on."};
  if (redundancy.parity_drives() > 0 && redundancy.losses_survived() == 0)
    return {kBad, "At risk", "Every shard is open, but one more loss may take data."};
  if (redundancy.healing() && std::ranges::all_of(redundancy.drives(), IsInUse))
    return {kWarn, "Healing", "Every shard is open, and pieces are being checked and rebuilt."};
  if (!status.problems().empty())
    return {kWarn, "Degraded", "Every shard is open, but something needs attention."};
  return {kGood, "Healthy", "Every shard is open, and no drive has failed."};
}

Html Banner(const Verdict& verdict, const Overview& overview) {
  Html list;
  if (overview.status && !overview.status->problems().empty()) {
    const auto& problems = overview.status->problems();
    Html items;
    for (int i = 0; i < std::min(problems.size(), kMostProblems); ++i)
      items += Html("<li>$0</li>", problems[i]);
    if (problems.size() > kMostProblems)
      items += Html("<li>and $0 more, which <code>embank status</code> lists</li>",
                    problems.size() - kMostProblems);
    list = Html("<ul>$0</ul>", items);
  }
  const Status& status = overview.status ? *overview.status : Status::default_instance();
  for (const std::string& warning : status.redundancy().warnings())
    list += Html("<p>$0 $1</p>", Badge(kWarn, "warning"), Note(warning));
  return Html("<section id='verdict' class='card $0'><h2>$1</h2><p>$2</p>$3</section>\n",
              verdict.tone, verdict.word, verdict.meaning, list);
}

Html RedundancyTile(const Status& status) {
  const v1::Redundancy& redundancy = status.redundancy();
  const int parity = redundancy.parity_drives();
  const int survived = redundancy.losses_survived();
  const char* title = status.has_cluster() ? "Servers that may be lost" : "Drives that may be lost";
  if (parity == 0) return Tile(kPlain, title, "None", Note("the store has no parity"));
  const absl::string_view tone = survived >= parity ? kGood : survived > 0 ? kWarn : kBad;
  std::string note = absl::StrFormat("%d data + %d parity", redundancy.data_drives(), parity);
  if (redundancy.disk_losses_survived() < survived)
    absl::StrAppend(&note, "; ", Counted(redundancy.disk_losses_survived(), "disk"),
                    " may be lost");
  if (redundancy.healing_total_bytes() > 0) {
    note = StrCat("healed ", HumanBytes(redundancy.healing_done_bytes()), " of ",
                  HumanBytes(redundancy.healing_total_bytes()));
  }
  return Tile(tone, title, StrCat(survived, " of ", parity),
              Html("$0$1", Bar(tone, survived, parity), Note(note)));
}

Html Summary(const Overview& overview) {
  const std::string resident = HumanBytes(overview.resident_bytes);
  if (!overview.status) {
    return Html("$0$1", Tile(kPlain, "Time since the start", Span(overview.uptime), {}),
                Tile(kPlain, "Memory", resident, {}));
  }
  const Status& status = *overview.status;
  int64_t rows = 0;
  for (const Status::Shard& shard : status.shards()) rows += shard.rows();
  size_t tables = 0;
  for (const Overview::Space& space : overview.namespaces) tables += space.tables.size();
  Html tiles = RedundancyTile(status);
  tiles += Tile(kPlain, "Rows in open shards", Rounded(static_cast<double>(rows)),
                Note(StrCat(Counted(tables, "table"), " in ",
                            Counted(overview.namespaces.size(), "namespace"))));
  tiles += Tile(kPlain, "Memory of this server", resident,
                Html("$0<small>of $1; rows take $2</small>",
                     Bar(kPlain, overview.resident_bytes, status.memory_budget_bytes()),
                     HumanBytes(status.memory_budget_bytes()), HumanBytes(status.cache_bytes())));
  tiles += Tile(overview.writable ? kPlain : kBad, "Room on the drives",
                HumanBytes(status.drive_free_bytes()), Note("for rows and journals"));
  return tiles;
}

Html RateTile(absl::string_view title, std::span<const Traffic> rates, double Traffic::* count) {
  if (rates.empty()) return Tile(kPlain, title, "–", Chart({}));
  std::vector<double> values(rates.size());
  std::ranges::transform(rates, values.begin(), count);
  const auto recent = std::span(values).last(std::min(values.size(), kAveragedSeconds));
  const double mean =
      std::reduce(recent.begin(), recent.end()) / static_cast<double>(recent.size());
  return Tile(count == &Traffic::failed_calls && mean > 0 ? kWarn : kPlain, title,
              StrCat(Rounded(mean), "/s"),
              Html("$0<small>peak $1/s</small>", Chart(values), Rounded(std::ranges::max(values))));
}

Html Rates(std::span<const Traffic> rates) {
  return Section(
      "throughput", "Throughput",
      absl::StrFormat("of this server; means of %d s, charts of %s",
                      std::min(rates.size(), kAveragedSeconds), Span(absl::Seconds(rates.size()))),
      Html("<div class='grid'>$0$1$2$3</div>",
           RateTile("Rows looked up", rates, &Traffic::rows_looked_up),
           RateTile("Rows updated", rates, &Traffic::rows_updated),
           RateTile("Calls", rates, &Traffic::calls),
           RateTile("Failed calls", rates, &Traffic::failed_calls)));
}

Html TableCard(const Html& heads, const Html& rows, absl::string_view if_empty) {
  if (rows.markup().empty()) return Html("<div class='card'>$0</div>", Note(if_empty));
  return Html(
      "<div class='card sheet'><table><thead><tr>$0</tr></thead><tbody>\n$1</tbody></table></div>",
      heads, rows);
}

// The row that says how many more entries a namespace has than are shown.
Html Rest(const Overview::Space& space, size_t count, size_t shown, absl::string_view noun) {
  if (count <= shown) return {};
  return Html("<tr><td>$0</td><td colspan='7'><small>and $1</small></td></tr>\n", space.name,
              Counted(count - shown, noun));
}

// A badge if `names_in` gives that name for one of the namespace's lost files.
Html DamageBadge(const Overview& overview, const Overview::Space& space, const std::string& name,
                 auto names_in) {
  for (const v1::Redundancy::Damage& damage : overview.status->redundancy().damage()) {
    if (!damage.working_copy() && damage.namespace_() == space.name &&
        std::ranges::count(names_in(damage), name) > 0) {
      return Badge(kBad, "damaged");
    }
  }
  return {};
}

Html TableRow(const Overview& overview, const Overview::Space& space, const v1::TableInfo& table) {
  Html remarks = DamageBadge(overview, space, table.definition().name(),
                             [](const auto& damage) -> auto& { return damage.tables(); });
  if (table.skipped_steps() > 0)
    remarks += Badge(kWarn, Counted(table.skipped_steps(), "skipped step"));
  if (table.partial_loads_size() > 0)
    remarks += Badge(kWarn, Counted(table.partial_loads_size(), "partial load"));
  return Html(
      "<tr><td>$0</td><td class='name'>$1</td><td>$2</td><td>$3</td><td class='number'>$4</td>"
      "<td class='number'>$5</td><td class='number'>$6</td></tr>\n",
      space.name, table.definition().name(), KindNameOf(table.definition().optimizer()), remarks,
      table.definition().dim(), Grouped(table.rows()),
      table.has_step() ? StrCat(table.step()) : "–");
}

Html Tables(const Overview& overview) {
  Html rows;
  for (const Overview::Space& space : overview.namespaces) {
    for (size_t i = 0; i < std::min(space.tables.size(), kMostTables); ++i)
      rows += TableRow(overview, space, space.tables[i]);
    rows += Rest(space, space.tables.size(), kMostTables, "newer table");
  }
  return Section(
      "tables", "Tables",
      overview.tables_are_partial ? "some shards do not answer, so some counts are too low" : "",
      TableCard(Html("<th>Namespace</th><th>Table</th><th colspan='2'>Optimizer</th>"
                     "<th class='number'>Width</th><th class='number'>Rows</th>"
                     "<th class='number'>Step</th>"),
                rows, "There are no tables yet."));
}

std::string InUtc(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

Html CheckpointRow(const Overview& overview, const Overview::Space& space,
                   const v1::CheckpointInfo& info) {
  const absl::Time taken = absl::FromUnixMicros(info.time_micros());
  const Html badge = DamageBadge(overview, space, info.name(),
                                 [](const auto& damage) -> auto& { return damage.checkpoints(); });
  return Html(
      "<tr><td>$0</td><td class='name'>$1</td><td>$2</td><td>$3</td><td class='number'>$4</td>"
      "<td class='number'>$5</td><td class='number'>$6</td><td class='number'>$7</td></tr>\n",
      space.name, info.name(), badge, InUtc(taken), Span(overview.time - taken), info.tables_size(),
      Grouped(info.rows()), HumanBytes(info.bytes()));
}

Html CheckpointTable(const Overview& overview) {
  Html rows;
  for (const Overview::Space& space : overview.namespaces) {
    const size_t count = space.checkpoints.size();
    for (size_t age = 0; age < std::min(count, kMostCheckpoints); ++age)
      rows += CheckpointRow(overview, space, space.checkpoints[count - 1 - age]);
    rows += Rest(space, count, kMostCheckpoints, "older checkpoint");
  }
  return Section("checkpoints", "Checkpoints", "",
                 TableCard(Html("<th>Namespace</th><th colspan='2'>Checkpoint</th><th>Taken</th>"
                                "<th class='number'>Age</th><th class='number'>Tables</th>"
                                "<th class='number'>Rows</th><th class='number'>Size</th>"),
                           rows, "There are no checkpoints yet."));
}

std::string Identity(const Overview& overview) {
  if (!overview.status || !overview.status->has_cluster()) return "";
  const v1::ClusterStatus& cluster = overview.status->cluster();
  return StrCat("cluster ", cluster.name(), ", seen from ", cluster.answered_by());
}

// Allows the style sheet, by its hash, and nothing else.
std::string Policy() {
  const absl::string_view style = kStatusStyle;
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(style.data()), style.size(), hash.data());
  return StrCat(HttpServer::kStrictPolicy, "; style-src 'sha256-",
                absl::Base64Escape(AsBytes(hash)), "'");
}

}  // namespace

HttpServer::Page StatusPage(const Overview& overview, std::span<const Traffic> rates) {
  const Verdict verdict = Classify(overview);
  Html main = Banner(verdict, overview);
  main += Html("<section id='summary' class='grid'>$0</section>\n", Summary(overview));
  main += Rates(rates);
  if (overview.status)
    main += Html("$0$1$2", StatusMap(overview), Tables(overview), CheckpointTable(overview));
  const Html page(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="refresh" content="$0">
<title>$1 · Embank</title>
<style>$2</style>
</head>
<body>
<header><h1>Embank <small>$3</small></h1><small>version $4 · up $5</small></header>
<main>
$6</main>
<footer>As of $7, and reloaded every $0 seconds. <a href="metrics">Metrics</a></footer>
</body>
</html>
)",
                  kReloadSeconds, verdict.word, Html(kStatusStyle), Identity(overview),
                  EMBANK_VERSION, Span(overview.uptime), main, InUtc(overview.time));
  return {200, page.markup(), "text/html; charset=utf-8", Policy()};
}

}  // namespace embank
