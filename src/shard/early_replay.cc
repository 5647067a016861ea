#include "src/shard/early_replay.h"

#include <tuple>

#include "storage/base/invariant.h"
#include "storage/base/status.h"

namespace embank {

absl::Status EarlyReplay::Start(const ShardContext& context, const ShardAddress& address,
                                std::string snapshot, const stored::SnapshotManifest& manifest,
                                const JournalSpan& span, Shard::NamespaceInfo namespace_info) {
  EMBANK_INVARIANT(empty(), "shard ", address.name, " is replayed twice at once");
  ASSIGN_OR_RETURN(auto db, LocalDb::Open(address.work_folder, context.blocks,
                                          LocalNamesIn(manifest), &context.pause));
  ASSIGN_OR_RETURN(shard_,
                   Shard::Create(context, address, manifest, std::move(db), namespace_info));
  snapshot_ = std::move(snapshot);
  span_ = span;
  namespace_info_ = std::move(namespace_info);
  return absl::OkStatus();
}

void EarlyReplay::CatchUp(const ShardContext& context, std::span<EarlyReplay* const> replays) {
  std::vector<SpanReading> readings;
  for (EarlyReplay* replay : replays) {
    readings.push_back(replay->shard_->ReadingOf(replay->span_, replay->namespace_info_));
    readings.back().progress = std::move(replay->progress_);
  }
  Shard::ReplaySpans(context, readings, /*peeks=*/true);
  for (size_t i = 0; i < replays.size(); ++i) {
    replays[i]->progress_ = std::move(readings[i].progress);
    if (!readings[i].outcome.ok()) replays[i]->Close();
  }
}

bool EarlyReplay::Fits(const std::string& snapshot, const std::vector<JournalSpan>& spans) const {
  const auto start_of = [](const JournalSpan& span) {
    return std::tie(span.journal, span.stream, span.segment, span.after);
  };
  return !empty() && snapshot == snapshot_ && spans.size() == 1 &&
         start_of(spans.front()) == start_of(span_);
}

std::pair<std::shared_ptr<Shard>, SpanProgress> EarlyReplay::Finish(
    const std::string& snapshot, const std::vector<JournalSpan>& spans) {
  if (!Fits(snapshot, spans)) Close();
  SpanProgress progress = std::move(progress_);
  return {Abandon(), std::move(progress)};
}

std::shared_ptr<Shard> EarlyReplay::Abandon() { return std::exchange(*this, {}).shard_; }

void EarlyReplay::Close() {
  if (!empty()) Abandon()->Close(absl::UnavailableError("its early replay is given up"));
}

}  // namespace embank
