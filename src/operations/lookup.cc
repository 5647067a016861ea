#include "src/operations/lookup.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/str_format.h"
#include "src/operations/receipts.h"
#include "src/operations/routing.h"
#include "src/store/sharing.h"
#include "src/table/encoding.h"
#include "src/table/exact_math.h"
#include "src/table/limits.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"

namespace embank {
namespace {

// Bags are pooled from this many bytes of rows at a time, so that the rows stay in the CPU's cache.
constexpr size_t kPoolingBytes = 256 * kKiB;
// A run is small enough to stay in the CPU's cache. The client receives one run while the next is
// gathered.
constexpr size_t kRunBytes = 384 * kKiB;
constexpr size_t kLeastBytesForRuns = 64 * kKiB;
// An update comes on another connection than the lookup behind it, and so may arrive later.
constexpr absl::Duration kLongestWaitForParts = absl::Seconds(1);

// Whether all these shards are here, and have prepared or applied the request.
bool AwaitParts(const Namespace& space, const std::vector<bool>& shards, RequestId request) {
  const absl::Time deadline = Now() + kLongestWaitForParts;
  return std::ranges::all_of(space.all_shards(), [&](uint32_t index) {
    if (!shards[index]) return true;
    const std::shared_ptr<Shard> shard = space.local().at(index);
    return shard && shard->AwaitPart(request, deadline);
  });
}

// Adds the vectors of the bags in [first, end) to their places in `sums`, leaving out the ids whose
// shard is false in `shards`. Returns whether other servers were asked.
absl::StatusOr<bool> PoolSome(const Namespace& space, const std::vector<bool>& shards,
                              Inclusion* including, const Table& table, const Bags& bags,
                              size_t first, size_t end, std::span<float> sums) {
  const StandardArithmetic arithmetic;
  const size_t dim = table.dim();
  const size_t run = std::min(bags.ids().size(), kPoolingBytes / sizeof(float) / dim);
  const bool all_shards = std::ranges::count(shards, false) == 0;
  std::vector<float> rows(run * dim);
  std::vector<int64_t> ids(run);
  std::vector<std::pair<size_t, float>> shares(run);
  size_t count = 0;
  bool forwarded = false;
  const auto add_run = [&] {
    ReadSet reads(space);
    reads.Add(table, {.ids = std::span(ids).first(count), .out = rows, .including = including});
    ASSIGN_OR_RETURN(const bool asked_others, reads.Run());
    forwarded = forwarded || asked_others;
    if (const std::optional<Grid>& grid = table.grid()) grid->Round(rows);
    for (size_t i = 0; i < count; ++i) {
      AddShare(shares[i].second, &rows[i * dim], dim, &sums[shares[i].first * dim]);
    }
    return absl::OkStatus();
  };
  absl::Status outcome;
  bags.ForEach([&](size_t bag, int64_t id, float share) {
    if (bag < first || bag >= end || !outcome.ok()) return;
    if (!all_shards && !shards[ShardOf(id, space.shard_count())]) return;
    ids[count] = id;
    shares[count] = {bag, share};
    if (++count < run) return;
    outcome = add_run();
    count = 0;
  });
  RETURN_IF_ERROR(count > 0 ? add_run() : outcome);
  return forwarded;
}

std::span<const float> DefaultOf(const v1::LookupRequest::Feature& feature) {
  return {feature.default_value().data(), static_cast<size_t>(feature.default_value_size())};
}

absl::Status CheckOptions(const Table& table, const v1::LookupRequest::Feature& feature) {
  if (!v1::Encoding_IsValid(feature.encoding())) {
    return table.Invalid(absl::StrFormat(
        "encoding %d is unknown; use FLOAT32, BFLOAT16, FLOAT16 or INT8", feature.encoding()));
  }
  const std::span<const float> values = DefaultOf(feature);
  if (feature.has_bags() && (!values.empty() || feature.report_found())) {
    return table.Invalid(
        "bags go with neither a default nor report_found; look the ids up instead");
  }
  if (values.size() > 1 && values.size() != table.dim()) {
    return table.Invalid(
        absl::StrFormat("the default has %d values, but the table has dim %d; give 1 or %d",
                        values.size(), table.dim(), table.dim()));
  }
  if (const std::optional<size_t> index = FindNonFinite(values)) {
    return table.Invalid(absl::StrFormat(
        "the default holds %g; use finite values, and ask which ids were found", values[*index]));
  }
  return absl::OkStatus();
}

// Applies the table's simulated quantization to a feature's rows, and replaces the rows that were
// not found by the request's default, if it has one.
void Present(const Table& table, const v1::LookupRequest::Feature& asked,
             std::span<const uint8_t> found, std::span<float> rows) {
  if (const std::optional<Grid>& grid = table.grid()) grid->Round(rows);
  const std::span<const float> fallback = DefaultOf(asked);
  for (size_t i = 0; !fallback.empty() && i < found.size(); ++i) {
    if (found[i] != 0) continue;
    const std::span<float> row = rows.subspan(i * table.dim(), table.dim());
    if (fallback.size() == 1) {
      std::ranges::fill(row, fallback[0]);
    } else {
      std::ranges::copy(fallback, row.begin());
    }
  }
}

}  // namespace

absl::StatusOr<Lookup> Lookup::Plan(const Store& store, const v1::LookupRequest& request) {
  Lookup lookup;
  if (request.has_after()) RETURN_IF_ERROR(JournalOf(store, request.after()).status());
  if (request.features().empty()) return lookup;
  RETURN_IF_ERROR(CheckFeatureCount(request.features_size()));
  ASSIGN_OR_RETURN(lookup.space_, store.Find(request, request.features(0).table()));
  ASSIGN_OR_RETURN(lookup.shards_, ShardsIn(*lookup.space_, request.only()));
  const std::shared_ptr<const TableSet> tables = lookup.space_->tables();
  lookup.replacements_ = tables->replacements();
  uint64_t response_bytes = 0;
  for (const v1::LookupRequest::Feature& asked : request.features()) {
    ASSIGN_OR_RETURN(const auto entry, tables->Resolve(asked.table()));
    const Table& table = *entry->table;
    Feature& feature =
        lookup.features_.emplace_back(entry->table, AsNumbers<int64_t>(asked.ids()), &asked);
    size_t at_once = feature.ids.size();
    if (asked.has_bags()) {
      ASSIGN_OR_RETURN(feature.bags, Bags::Check(table, asked.bags(), asked.ids()));
      at_once =
          MostThreadsFor(at_once) * std::min(at_once, kPoolingBytes / sizeof(float) / table.dim());
      lookup.memory_bytes_ += at_once * table.dim() * sizeof(float);
    } else {
      RETURN_IF_ERROR(table.CheckIds(asked.ids()).status());
    }
    RETURN_IF_ERROR(CheckOptions(table, asked));
    lookup.ids_ += feature.ids.size();
    lookup.memory_bytes_ += asked.ids().size() + WorkingBytes(*lookup.space_, table, at_once);
    response_bytes += feature.vectors() * table.dim() * sizeof(float);
    if (response_bytes > kMaxMessageBytes) {
      return table.Invalid(absl::StrFormat(
          "with these %d %s the rows would take %s as float32, and the limit is %s; split the call",
          feature.vectors(), asked.has_bags() ? "bags" : "ids", HumanBytes(response_bytes),
          HumanBytes(kMaxMessageBytes)));
    }
  }
  RETURN_IF_ERROR(CheckIdCount(lookup.ids_));
  lookup.memory_bytes_ += 2 * response_bytes;
  const RequestId awaited{request.including().number(), request.including().sequence()};
  if (request.has_including() && AwaitParts(*lookup.space_, lookup.shards_, awaited))
    lookup.including_ = std::make_unique<Inclusion>(awaited);
  return lookup;
}

absl::StatusOr<bool> Lookup::Pool(const Table& table, const Bags& bags,
                                  std::span<float> sums) const {
  // Pooling is bound by memory latency, and each core can have only a few cache misses outstanding,
  // so more cores help.
  const size_t parts = MostThreadsFor(bags.ids().size());
  std::atomic<bool> forwarded = false;
  RETURN_IF_ERROR(ShareWork(parts, bags.ids().size(), [&](size_t part) {
    ASSIGN_OR_RETURN(const bool asked_others,
                     PoolSome(*space_, shards_, including_.get(), table, bags,
                              bags.size() * part / parts, bags.size() * (part + 1) / parts, sums));
    if (asked_others) forwarded = true;
    return absl::OkStatus();
  }));
  return forwarded.load();
}

bool Lookup::Feature::needs_found() const {
  return asked->report_found() || !DefaultOf(*asked).empty();
}

bool Lookup::Feature::suits_runs() const {
  return !bags && !needs_found() && asked->encoding() == v1::FLOAT32 &&
         ids.size() * table->dim() * sizeof(float) >= kLeastBytesForRuns;
}

absl::StatusOr<bool> Lookup::WriteRuns(const RunWriter& write_run) const {
  struct Stretch {
    size_t feature, first, count;
  };
  std::vector<Stretch> runs;
  size_t ids = 0;
  for (size_t i = 0; i < features_.size(); ++i) {
    if (!features_[i].suits_runs()) continue;
    const size_t size = features_[i].ids.size();
    const size_t count = (size * features_[i].table->dim() * sizeof(float) - 1) / kRunBytes + 1;
    for (size_t run = 0; run < count; ++run)
      runs.push_back({i, size * run / count, size * (run + 1) / count - size * run / count});
    ids += size;
  }
  std::atomic<bool> forwarded = false;
  RETURN_IF_ERROR(ShareWork(runs.size(), ids, [&](size_t part) {
    const auto [index, first, count] = runs[part];
    const Feature& feature = features_[index];
    const size_t dim = feature.table->dim();
    const auto room = std::make_unique_for_overwrite<float[]>(count * dim);  // NOLINT(*-c-arrays)
    const std::span rows(room.get(), count * dim);
    ReadSet reads(*space_);
    reads.Add(
        *feature.table,
        {.ids = feature.ids.subspan(first, count), .out = rows, .including = including_.get()});
    ASSIGN_OR_RETURN(const bool asked_others, reads.Run());
    if (asked_others) forwarded = true;
    const StandardArithmetic arithmetic;
    Present(*feature.table, *feature.asked, {}, rows);
    return write_run(index, first * dim * sizeof(float), AsBytes(rows));
  }));
  return forwarded.load();
}

absl::Status Lookup::Run(v1::LookupResponse& response, const RunWriter& write_run) const {
  if (features_.empty()) return absl::OkStatus();
  const StandardArithmetic arithmetic;
  std::vector<RowRead> outputs;
  ReadSet reads(*space_);
  for (const Feature& feature : features_) {
    const bool in_runs = write_run && feature.suits_runs();
    const size_t floats = in_runs ? 0 : feature.vectors() * feature.table->dim();
    std::string& found = *response.add_extras()->mutable_found();
    outputs.push_back(
        {.ids = feature.ids,
         .out = ResizeToNumbers<float>(*response.add_rows(), floats),
         .found = ResizeToNumbers<uint8_t>(found, feature.needs_found() ? feature.ids.size() : 0),
         .including = including_.get()});
    if (!feature.bags && !in_runs) reads.Add(*feature.table, outputs.back());
  }
  ASSIGN_OR_RETURN(bool forwarded, reads.Run());
  if (write_run) {
    ASSIGN_OR_RETURN(const bool asked_others, WriteRuns(write_run));
    forwarded = forwarded || asked_others;
  }
  for (int i = 0; const Feature& feature : features_) {
    const std::span<float> rows = outputs[i].out;
    if (feature.bags) {
      ASSIGN_OR_RETURN(const bool asked_others, Pool(*feature.table, *feature.bags, rows));
      forwarded = forwarded || asked_others;
    } else {
      Present(*feature.table, *feature.asked, outputs[i].found, rows);
    }
    v1::LookupResponse::Extras& extras = *response.mutable_extras(i);
    if (!feature.asked->report_found()) extras.clear_found();
    if (const v1::Encoding encoding = feature.asked->encoding(); encoding == v1::INT8) {
      if (FindNonFinite(rows))
        return feature.table->Invalid(
            "a bag's vector is not finite, and has no INT8 form; use FLOAT32");
      response.set_rows(i, EncodeInt8(rows, feature.table->dim(), extras));
    } else if (encoding != v1::FLOAT32) {
      response.set_rows(i, EncodeFloats(encoding, rows));
    }
    ++i;
  }
  response.set_forwarded(forwarded);
  response.set_replacements(replacements_);
  response.set_included(including_ && !including_->is_lacking && !forwarded);
  return absl::OkStatus();
}

absl::Status Lookup::Prefetch(v1::LookupResponse& response) const {
  for (const Feature& feature : features_) {
    std::vector<int64_t> ids;
    std::ranges::copy_if(feature.ids, std::back_inserter(ids),
                         [&](int64_t id) { return shards_[ShardOf(id, space_->shard_count())]; });
    // Bags may name far more rows than the call has memory for at once.
    const size_t run = kPoolingBytes / sizeof(float) / feature.table->dim();
    for (size_t first = 0; first < ids.size(); first += run) {
      ReadSet reads(*space_);
      reads.Add(*feature.table,
                {.kind = RowRead::Kind::kPrefetch,
                 .ids = std::span(ids).subspan(first, std::min(run, ids.size() - first))});
      ASSIGN_OR_RETURN(const bool forwarded, reads.Run());
      if (forwarded) response.set_forwarded(true);
    }
  }
  return absl::OkStatus();
}

}  // namespace embank
