// The `checkpoint` verbs. With --from they work on copies, and otherwise on the server.

#include <algorithm>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/cli/connect.h"
#include "src/cli/copies.h"
#include "src/cli/terminal.h"
#include "src/store/store.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"

namespace embank::cli {
namespace {

absl::Status PrintList(const Common& common, const v1::CheckpointList& list,
                       const CopyReport& report) {
  Warn(report);
  if (common.json) return PrintJson(list, report);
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
  for (const v1::CheckpointInfo& info : list.checkpoints()) {
    if (info.abandoned())
      std::cerr << info.name() << " is abandoned: the tables do not descend from it\n";
  }
  return absl::OkStatus();
}

// Runs a long call with a line of progress, and reports that the checkpoint was `done`.
absl::Status RunLong(
    const Common& common, const std::string& done,
    absl::FunctionRef<absl::StatusOr<v1::CheckpointInfo>(ProgressLine&, CopyReport&)> call) {
  CopyReport report;
  absl::StatusOr<v1::CheckpointInfo> outcome;
  {
    ProgressLine line;
    outcome = call(line, report);
  }
  RETURN_IF_ERROR(ReportFailure(outcome.status(), report, common.json));
  Warn(report);
  const v1::CheckpointInfo& info = *outcome;
  if (common.json) return PrintJson(info, report);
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
  for (const std::string& path : flags.files) {
    ASSIGN_OR_RETURN(const std::shared_ptr<FileReader> file, OpenLocalFile(path));
    const auto read = [file](absl::FunctionRef<absl::Status(absl::string_view)> write) {
      return ReadInParts(*file, write);
    };
    if (!options.files.emplace(path.substr(path.rfind('/') + 1), read).second) {
      return absl::InvalidArgumentError(
          absl::StrFormat("another --file has the same name as %s; rename one of them", path));
    }
  }
  return RunLong(common, "created", [&](ProgressLine& line, CopyReport& /*report*/) {
    options.progress = line.Shards("storing");
    return Connect(common).CreateCheckpoint(flags.name, options);
  });
}

absl::Status PrintJobFile(const Common& common, const CheckpointFlags& flags) {
  return Connect(common).ReadJobFile(flags.name, flags.files.front(), [](absl::string_view bytes) {
    return std::cout << bytes << std::flush
               ? absl::OkStatus()
               : absl::UnavailableError("cannot write to standard output; check where it goes");
  });
}

absl::Status ListCheckpoints(const Common& common, const CheckpointFlags& flags) {
  CopyReport report;
  const auto list =
      flags.locations.empty() ? Connect(common).ListCheckpoints() : ListCopies(flags, report);
  RETURN_IF_ERROR(ReportFailure(list.status(), report, common.json));
  return PrintList(common, *list, report);
}

absl::Status VerifyCheckpoint(const Common& common, const CheckpointFlags& flags) {
  return RunLong(common, "verified", [&](ProgressLine& line, CopyReport& report) {
    return flags.locations.empty()
               ? Connect(common).VerifyCheckpoint(flags.name, line.Shards("verifying"))
               : VerifyCopy(flags, line, report);
  });
}

absl::Status DeleteCheckpoint(const Common& common, const CheckpointFlags& flags) {
  RETURN_IF_ERROR(Confirm(absl::StrFormat("delete checkpoint '%s'", flags.name), common.yes));
  CopyReport report;
  const absl::Status deleted = flags.locations.empty()
                                   ? Connect(common).DeleteCheckpoint(flags.name)
                                   : DeleteCopy(flags, report);
  RETURN_IF_ERROR(ReportFailure(deleted, report, common.json));
  Warn(report);
  return ReportDone(absl::StrFormat("deleted checkpoint '%s'", flags.name), common.json);
}

absl::Status PruneCheckpoints(const Common& common, const CheckpointFlags& flags) {
  CopyReport report;
  const auto prune = [&](bool dry_run) -> absl::StatusOr<v1::CheckpointList> {
    auto pruned = flags.locations.empty()
                      ? Connect(common).PruneCheckpoints(flags.keep, flags.prefix, dry_run)
                      : PruneCopies(flags, dry_run, report);
    RETURN_IF_ERROR(ReportFailure(pruned.status(), report, common.json));
    return pruned;
  };
  ASSIGN_OR_RETURN(auto to_delete, prune(/*dry_run=*/true));
  if (!flags.dry_run && !to_delete.checkpoints().empty()) {
    const std::string names =
        absl::StrJoin(to_delete.checkpoints(), ", ",
                      [](std::string* out, const auto& info) { *out += info.name(); });
    RETURN_IF_ERROR(Confirm("delete the checkpoints " + names, common.yes));
    ASSIGN_OR_RETURN(to_delete, prune(/*dry_run=*/false));
  }
  std::cerr << (flags.dry_run ? "would delete " : "deleted ") << to_delete.checkpoints_size()
            << " checkpoints\n";
  return PrintList(common, to_delete, report);
}

absl::Status CopyCheckpoint(const Common& common, const CheckpointFlags& flags) {
  uint64_t fetched = 0;
  RETURN_IF_ERROR(RunLong(common, "copied", [&](ProgressLine& line, CopyReport& report) {
    return WriteCopy(Connect(common), flags, line, report, fetched);
  }));
  std::cerr << HumanBytes(fetched) << " of that was not there yet\n";
  return absl::OkStatus();
}

absl::Status RestoreCheckpoint(const Common& common, const CheckpointFlags& flags) {
  const Client client = Connect(common);
  const std::string into =
      NamespaceOrDefault(flags.into.empty() ? common.namespace_name : flags.into);
  ASSIGN_OR_RETURN(const auto existing, client.ListNamespaces());
  if (std::ranges::any_of(existing.namespaces(),
                          [&](const auto& space) { return space.name() == into; })) {
    RETURN_IF_ERROR(
        Confirm(absl::StrFormat("replace all tables of namespace '%s' with checkpoint '%s'", into,
                                flags.name),
                common.yes));
  }
  return RunLong(common, "restored", [&](ProgressLine& line, CopyReport& report) {
    const RestoreOptions options{flags.into, flags.shards, line.Shards("restoring")};
    return flags.locations.empty() ? client.Restore(flags.name, options)
                                   : RestoreCopy(client, flags, options, line, report);
  });
}

}  // namespace embank::cli
