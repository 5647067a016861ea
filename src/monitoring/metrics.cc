#include "src/monitoring/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <atomic>
#include <ctime>

#include "absl/container/flat_hash_map.h"
#include "src/cluster/node.h"
#include "src/monitoring/conditions.h"
#include "src/monitoring/disks.h"
#include "src/monitoring/observed_server.h"
#include "src/monitoring/resident_memory.h"
#include "src/monitoring/scrape.h"
#include "src/monitoring/status_report.h"
#include "storage/base/clock.h"
#include "storage/rocksdb/db_statistics.h"

namespace embank {
namespace {

using prometheus::Labels;

void AddTable(Scrape& scrape, const Namespace& space, const v1::TableInfo& table) {
  const Labels labels = {{"namespace", space.name()}, {"table", table.definition().name()}};
  scrape.Gauge("embank_table_rows", "Stored rows.", labels, table.rows());
  scrape.Gauge("embank_table_partial_loads", "Loads that began and have not finished.", labels,
               table.partial_loads_size());
  scrape.Counter("embank_table_skipped_steps_total",
                 "Steps left out because their gradient or the row after them was not finite.",
                 labels, table.skipped_steps());
}

void AddShard(Scrape& scrape, const Namespace& space, const Shard& shard) {
  const Shard::Report report = shard.report();
  const Labels labels = {{"namespace", space.name()}, {"shard", shard.name()}};
  scrape.Counter("embank_cache_hits_total", "Rows found in the row cache.", labels,
                 report.cache.hits);
  scrape.Counter("embank_cache_misses_total", "Rows that had to be looked for in RocksDB.", labels,
                 report.cache.misses);
  scrape.Gauge("embank_shard_healthy", "0 while the shard's last write or sync has failed.", labels,
               report.problem.ok());
  scrape.Counter("embank_journal_records_total", "Records that the journal has ever taken.", labels,
                 report.journal.position);
  scrape.Counter("embank_journal_written_bytes_total",
                 "Bytes of records since the shard was opened.", labels,
                 report.journal.written_bytes);
  scrape.Gauge("embank_journal_bytes", "Journal that no snapshot covers yet.", labels,
               report.journal.bytes);
  scrape.Gauge("embank_journal_unsynced_seconds", "How long the oldest unsynced record has waited.",
               labels, absl::ToDoubleSeconds(report.journal.unsynced_age));
  scrape.Counter("embank_snapshots_total", "Snapshots taken.", labels, report.snapshots);
  scrape.Counter("embank_snapshot_failures_total", "Snapshots and write-backs that failed.", labels,
                 report.failed_writes);
  scrape.Gauge("embank_snapshot_bytes", "Row files in the newest snapshot.", labels,
               report.snapshot_bytes);
  scrape.Gauge("embank_snapshot_age_seconds",
               "Time since the newest snapshot, or since the shard was opened.", labels,
               absl::ToDoubleSeconds(Now() - report.snapshot_time));
}

void AddCheckpoints(Scrape& scrape, const Namespace& space, const Deployment& deployment) {
  const auto checkpoints = deployment.KnownCheckpoints(space);
  if (!checkpoints.ok()) return;
  const Labels labels = {{"namespace", space.name()}};
  scrape.Gauge("embank_checkpoints", "Checkpoints kept.", labels, checkpoints->size());
  if (checkpoints->empty()) return;
  scrape.Gauge("embank_checkpoint_timestamp_seconds",
               "When the newest checkpoint's state was taken.", labels,
               checkpoints->back().time_micros() / 1'000'000);
}

void AddDamage(Scrape& scrape, const v1::Redundancy& redundancy) {
  scrape.Gauge("embank_lost_files",
               "Stored files that are damaged beyond what the parity makes up.", {},
               redundancy.lost_files());
  scrape.Gauge("embank_damaged_working_copies", "Shards whose working copy awaits its rebuilding.",
               {}, redundancy.damage_size() - redundancy.lost_files());
  scrape.Counter("embank_working_copy_rebuilds_total",
                 "Damaged working copies that were discarded.", {},
                 redundancy.rebuilt_working_copies());
  for (const v1::Redundancy::Damage& damage : redundancy.damage()) {
    if (damage.working_copy()) continue;
    for (const std::string& table : damage.tables()) {
      scrape.Gauge("embank_table_damaged", "1 for a table that may have rows in a lost file.",
                   {{"namespace", damage.namespace_()}, {"table", table}}, 1);
    }
    for (const std::string& checkpoint : damage.checkpoints()) {
      scrape.Gauge("embank_checkpoint_damaged", "1 for a checkpoint that needs a lost file.",
                   {{"namespace", damage.namespace_()}, {"checkpoint", checkpoint}}, 1);
    }
  }
}

void AddRedundancy(Scrape& scrape, const v1::Redundancy& redundancy) {
  for (const v1::Redundancy::Drive& drive : redundancy.drives()) {
    const Labels labels = {{"drive", drive.path()}};
    const DriveCondition current = DriveConditionNamed(drive.state());
    for (const auto& [condition, name] : kDriveConditions) {
      scrape.Gauge("embank_drive_state", "1 for the state that the drive is in.",
                   {{"drive", drive.path()}, {"state", std::string(name)}}, condition == current);
    }
    scrape.Gauge("embank_drive_free_bytes",
                 "The drive's share of its disk's free space, while it is in use.", labels,
                 drive.free_bytes());
    scrape.Counter("embank_drive_failures_total", "Times that the drive was left out.", labels,
                   drive.failures());
  }
  scrape.Gauge("embank_parity_drives", "Drives that may be lost while the redundancy is full.", {},
               redundancy.parity_drives());
  scrape.Gauge("embank_losses_survived", "Drives that may be lost right now.", {},
               redundancy.losses_survived());
  scrape.Gauge("embank_disk_losses_survived",
               "Disks that may be lost right now; fewer than drives where drives share one.", {},
               redundancy.disk_losses_survived());
  AddDamage(scrape, redundancy);
  scrape.Gauge("embank_heal_remaining_bytes",
               "Files that the running healing has yet to deal with.", {},
               redundancy.healing_total_bytes() - redundancy.healing_done_bytes());
  scrape.Counter("embank_heal_pieces_total", "Pieces rebuilt.", {}, redundancy.rebuilt_pieces());
}

void AddDisk(Scrape& scrape, const Disk& disk) {
  const Labels labels = {{"folder", disk.folder}};
  scrape.Gauge("embank_disk_size_bytes", "Size of the folder's filesystem.", labels,
               disk.size_bytes);
  scrape.Gauge("embank_disk_free_bytes", "Space left on the folder's filesystem.", labels,
               disk.free_bytes);
}

void AddRocksDb(Scrape& scrape, const DbStatistics& db) {
  for (const auto& [kind, blocks] :
       {std::pair("data", db.data), std::pair("index", db.index), std::pair("filter", db.filter)}) {
    scrape.Counter("embank_rocksdb_block_cache_hits_total", "Blocks found in RocksDB's cache.",
                   {{"kind", kind}}, blocks.hits);
    scrape.Counter("embank_rocksdb_block_cache_misses_total",
                   "Blocks that RocksDB had to read from a file.", {{"kind", kind}}, blocks.misses);
  }
  scrape.Counter("embank_rocksdb_keys_read_total", "Keys looked up in RocksDB, apart from scans.",
                 {}, db.keys_read);
  scrape.Counter("embank_rocksdb_keys_found_total", "Keys that were looked up and existed.", {},
                 db.keys_found);
  scrape.Counter("embank_rocksdb_filter_skips_total",
                 "Times that a Bloom filter spared the search of a file.", {}, db.filter_skips);
  scrape.Counter("embank_rocksdb_file_read_bytes_total", "Bytes that RocksDB read from its files.",
                 {}, db.file_read_bytes);
  scrape.Counter("embank_rocksdb_compaction_read_bytes_total", "Bytes that compactions read.", {},
                 db.compaction_read_bytes);
  scrape.Counter("embank_rocksdb_compaction_written_bytes_total", "Bytes that compactions wrote.",
                 {}, db.compaction_written_bytes);
}

void AddStore(Scrape& scrape, const ObservedServer& server, const Store& store) {
  scrape.Gauge("embank_memory_budget_bytes", "The value of --memory.", {},
               store.options().memory.total_bytes);
  for (const auto& [use, bytes] : {std::pair("rows", store.cache().used_bytes()),
                                   std::pair("rocksdb", store.blocks().used_bytes()),
                                   std::pair("calls", server.call_memory_bytes())}) {
    scrape.Gauge("embank_memory_used_bytes", "Memory taken from the budget.", {{"use", use}},
                 bytes);
  }
  scrape.Gauge("embank_cache_unwritten_bytes", "Changed rows that RocksDB does not have yet.", {},
               store.cache().unwritten_bytes());
  scrape.Gauge("embank_writable", "0 while updates are refused for lack of space or of drives.", {},
               store.CheckTakesWrites().ok());
  for (const Disk& disk : MeasureDisks(server)) AddDisk(scrape, disk);
  AddRedundancy(scrape, ReportRedundancy(store));
  scrape.Gauge("embank_displaced_drives",
               "Drives in use that had a disk of their own, and are on another's now.", {},
               store.storage().monitor().displacements().size());
  scrape.Gauge("embank_scrub_timestamp_seconds", "When the last scrub ended; 0 if none has.", {},
               absl::ToUnixSeconds(store.healer().report().last_scrub));
  for (const auto& space : store.namespaces()) {
    for (const v1::TableInfo& table : space->ListLocalTables()) AddTable(scrape, *space, table);
    AddCheckpoints(scrape, *space, server.deployment());
    scrape.Gauge("embank_shards", "Shards of the namespace, on all servers.",
                 {{"namespace", space->name()}}, space->shard_count());
    for (const auto& shard : space->local().all()) AddShard(scrape, *space, *shard);
  }
}

void AddNode(Scrape& scrape, const Node& node) {
  const std::shared_ptr<const ClusterView> view = node.view();
  const auto up = std::ranges::count_if(
      view->servers, [](const auto& item) { return item.second.live.has_value(); });
  for (const auto& [state, count] :
       {std::pair("up", up), std::pair("down", std::ssize(view->servers) - up)}) {
    scrape.Gauge("embank_cluster_servers", "Servers of the cluster.", {{"state", state}}, count);
  }
  scrape.Counter("embank_shards_opened_total", "Times that a shard has come to this server.", {},
                 node.shards_opened());
  const DriveHost& host = node.drive_host();
  for (const auto& [kind, bytes] :
       {std::pair("journal", host.journal_bytes()), std::pair("files", host.file_bytes())}) {
    scrape.Counter("embank_peer_received_bytes_total", "Pieces that other servers have sent.",
                   {{"kind", kind}}, bytes);
  }
}

}  // namespace

struct Metrics::Calls {
  struct Method {
    prometheus::Counter& calls;
    prometheus::Counter& rows;
    prometheus::Histogram& seconds;
  };

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& errors = prometheus::BuildCounter()
                                                        .Name("embank_call_errors_total")
                                                        .Help("Calls that failed.")
                                                        .Register(registry);
  absl::flat_hash_map<std::string, Method> methods;
  std::atomic<uint64_t> failures = 0;

  prometheus::Counter& ErrorsOf(absl::string_view method, absl::StatusCode code) {
    return errors.Add({{"method", std::string(method)}, {"code", absl::StatusCodeToString(code)}});
  }
};

Metrics::Metrics(const ObservedServer& server, const std::vector<std::string>& methods)
    : server_(server), calls_(std::make_unique<Calls>()) {
  const auto counter = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildCounter().Name(name).Help(help).Register(calls_->registry);
  };
  auto& calls = counter("embank_calls_total", "Calls that ended, in any way.");
  auto& rows = counter("embank_call_rows_total", "Rows that calls read or wrote.");
  auto& seconds = prometheus::BuildHistogram()
                      .Name("embank_call_duration_seconds")
                      .Help("Time from a call's arrival to its end.")
                      .Register(calls_->registry);
  const prometheus::Histogram::BucketBoundaries buckets = {
      0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30};
  for (const std::string& method : methods) {
    const Labels labels = {{"method", method}};
    calls_->methods.emplace(
        method, Calls::Method{calls.Add(labels), rows.Add(labels), seconds.Add(labels, buckets)});
  }
  // Prometheus sees no rise in a series that begins at one, so those of training begin at zero.
  for (const char* method : {"Lookup", "Update", "UpdateInRound"}) {
    for (int code = 1; code <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++code)
      calls_->ErrorsOf(method, static_cast<absl::StatusCode>(code));
  }
}

Metrics::~Metrics() = default;

void Metrics::RecordCall(absl::string_view method, absl::StatusCode code, absl::Duration time,
                         uint64_t rows) {
  const Calls::Method& metrics = calls_->methods.at(method);
  metrics.calls.Increment();
  metrics.rows.Increment(static_cast<double>(rows));
  metrics.seconds.Observe(absl::ToDoubleSeconds(time));
  if (code != absl::StatusCode::kOk) {
    calls_->ErrorsOf(method, code).Increment();
    ++calls_->failures;
  }
}

Traffic Metrics::traffic() const {
  const auto rows = [&](absl::string_view method) {
    return calls_->methods.at(method).rows.Value();
  };
  Traffic traffic{.rows_looked_up = rows("Lookup"),
                  .rows_updated = rows("Update") + rows("UpdateInRound"),
                  .failed_calls = static_cast<double>(calls_->failures)};
  for (const auto& [name, method] : calls_->methods) traffic.calls += method.calls.Value();
  return traffic;
}

std::string Metrics::Render() const {
  const Store* store = server_.store;
  Scrape scrape;
  scrape.Gauge("embank_build_info", "The running release.", {{"version", EMBANK_VERSION}}, 1);
  scrape.Gauge("embank_ready", "1 while the server takes calls.", {}, server_.ready());
  scrape.Gauge("process_start_time_seconds", "When the process started.", {},
               absl::ToUnixSeconds(server_.started));
  scrape.Gauge("process_resident_memory_bytes", "Resident memory.", {}, ResidentBytes());
  scrape.Counter("process_cpu_seconds_total", "User and system time spent.", {},
                 static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  scrape.Gauge("embank_lane_connections", "Connections of the direct lane.", {},
               server_.lane_connections.load());
  scrape.Counter("embank_lane_calls_total", "Lookups and updates that came by the direct lane.", {},
                 server_.lane_calls.load());
  scrape.Counter("embank_refused_connections_total", "Connections turned away at the limit.", {},
                 server_.refused_connections.load());
  AddRocksDb(scrape, DbStatistics::Read());
  if (store != nullptr) AddStore(scrape, server_, *store);
  if (const Node* node = server_.node) AddNode(scrape, *node);
  return prometheus::TextSerializer().Serialize(calls_->registry.Collect()) + scrape.Text();
}

}  // namespace embank
