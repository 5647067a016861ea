// The `checkpoint` verbs.

#include <algorithm>
#include <functional>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/cli/connect.h"
#include "src/cli/terminal.h"
#include "storage/bytes.h"
#include "storage/status.h"

namespace embank::cli {
namespace {

absl::Status PrintList(const Common& common, const v1::CheckpointList& list) {
  if (common.json) return PrintJson(list);
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "TAKEN", "SHARDS", "TABLES", "ROWS", "SIZE", "METADATA"}};
  for (const v1::CheckpointInfo& info : list.checkpoints()) {
    const std::map<std::string, std::string> metadata(info.metadata().begin(),
                                                      info.metadata().end());
    rows.push_back({info.name(),
                    absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixMicros(info.time_micros()),
                                     absl::UTCTimeZone()),
                    absl::StrCat(info.shards()), absl::StrCat(info.tables_size()),
                    absl::StrCat(info.rows()), HumanBytes(info.bytes()),
                    absl::Utf8SafeCEscape(absl::StrJoin(metadata, " ", absl::PairFormatter("=")))});
  }
  PrintColumns(rows);
  return absl::OkStatus();
}

// Runs a long call with a line of progress, and reports that the checkpoint was `done`.
absl::Status RunLong(
    const Common& common, const std::string& doing, const std::string& done,
    absl::FunctionRef<absl::StatusOr<v1::CheckpointInfo>(const ProgressCallback&)> call) {
  v1::CheckpointInfo info;
  {
    const ProgressLine line(doing);
    ASSIGN_OR_RETURN(info, call(std::cref(line)));
  }
  if (common.json) return PrintJson(info);
  std::cout << absl::StrFormat("%s checkpoint '%s': %d tables, %d rows, %s\n", done, info.name(),
                               info.tables_size(), info.rows(), HumanBytes(info.bytes()));
  return absl::OkStatus();
}

}  // namespace

absl::Status CreateCheckpoint(const Common& common, const CheckpointFlags& flags) {
  CheckpointOptions options{.overwrite = flags.overwrite};
  for (const std::string& note : flags.metadata) {
    const size_t equals = note.find('=');
    if (equals == std::string::npos) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--metadata is '%s'; write KEY=VALUE", note));
    }
    options.metadata[note.substr(0, equals)] = note.substr(equals + 1);
  }
  return RunLong(common, "storing", "created", [&](const ProgressCallback& progress) {
    options.progress = progress;
    return Connect(common).CreateCheckpoint(flags.name, options);
  });
}

absl::Status ListCheckpoints(const Common& common, const CheckpointFlags& /*flags*/) {
  ASSIGN_OR_RETURN(const auto list, Connect(common).ListCheckpoints());
  return PrintList(common, list);
}

absl::Status VerifyCheckpoint(const Common& common, const CheckpointFlags& flags) {
  return RunLong(common, "verifying", "verified", [&](const ProgressCallback& progress) {
    return Connect(common).VerifyCheckpoint(flags.name, progress);
  });
}

absl::Status DeleteCheckpoint(const Common& common, const CheckpointFlags& flags) {
  RETURN_IF_ERROR(Confirm(absl::StrFormat("delete checkpoint '%s'", flags.name), common.yes));
  RETURN_IF_ERROR(Connect(common).DeleteCheckpoint(flags.name));
  return ReportDone(absl::StrFormat("deleted checkpoint '%s'", flags.name), common.json);
}

absl::Status PruneCheckpoints(const Common& common, const CheckpointFlags& flags) {
  const Client client = Connect(common);
  ASSIGN_OR_RETURN(auto doomed,
                   client.PruneCheckpoints(flags.keep, flags.prefix, /*dry_run=*/true));
  if (!flags.dry_run && !doomed.checkpoints().empty()) {
    const std::string names =
        absl::StrJoin(doomed.checkpoints(), ", ",
                      [](std::string* out, const auto& info) { *out += info.name(); });
    RETURN_IF_ERROR(Confirm("delete the checkpoints " + names, common.yes));
    ASSIGN_OR_RETURN(doomed, client.PruneCheckpoints(flags.keep, flags.prefix));
  }
  std::cerr << (flags.dry_run ? "would delete " : "deleted ") << doomed.checkpoints_size()
            << " checkpoints\n";
  return PrintList(common, doomed);
}

absl::Status RestoreCheckpoint(const Common& common, const CheckpointFlags& flags) {
  const Client client = Connect(common);
  const std::string& into = flags.into.empty() ? common.namespace_name : flags.into;
  ASSIGN_OR_RETURN(const auto existing, client.ListNamespaces());
  if (std::ranges::any_of(existing.namespaces(),
                          [&](const auto& space) { return space.name() == into; })) {
    RETURN_IF_ERROR(
        Confirm(absl::StrFormat("replace all tables of namespace '%s' with checkpoint '%s'", into,
                                flags.name),
                common.yes));
  }
  return RunLong(common, "restoring", "restored", [&](const ProgressCallback& progress) {
    return client.Restore(flags.name, {flags.into, flags.shards, progress});
  });
}

}  // namespace embank::cli
