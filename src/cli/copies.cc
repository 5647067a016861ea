#include "src/cli/copies.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "src/checkpoint/copy_set.h"
#include "src/checkpoint/pruning.h"
#include "src/formats/python_formats.h"
#include "storage/base/bytes.h"
#include "storage/base/mutex.h"
#include "storage/base/status.h"
#include "storage/drive/folder_drive.h"
#include "storage/erasure/erasure_file.h"
#include "storage/s3/s3_drive.h"
#include "storage/s3/s3_settings.h"

namespace embank::cli {
namespace {

constexpr size_t kMostProblemsShown = 20;
constexpr int kMostRestoreAttempts = 3;

// A folder that cannot be examined keeps its name, and gets its verdict when it is listed.
std::string ResolveFolder(const std::string& location) {
  const std::filesystem::path path = std::filesystem::absolute(location);
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::weakly_canonical(path, error);
  return error ? path : resolved;
}

// The same for any two spellings of one place, whatever their credentials.
absl::StatusOr<std::string> PlaceOf(const std::string& location) {
  if (location.empty()) {
    return absl::InvalidArgumentError("a location is empty; give a folder or a bucket's URL");
  }
  std::string place;
  if (formats::IsInBucket(location)) {
    ASSIGN_OR_RETURN(const S3Settings bucket, ReadS3Settings(location));
    place = absl::StrCat(bucket.host, bucket.bucket_path, "/", bucket.prefix);
  } else {
    place = ResolveFolder(location);
  }
  while (place.size() > 1 && place.back() == '/') place.pop_back();
  return place;
}

absl::StatusOr<std::vector<CopyLocation>> LocationsOf(const CheckpointFlags& flags) {
  std::vector<CopyLocation> locations;
  std::set<std::string> seen;
  for (const std::string& location : flags.locations) {
    ASSIGN_OR_RETURN(const std::string place, PlaceOf(location));
    if (!seen.insert(place).second) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the location %s is given twice; give each piece a place of its own", place));
    }
    const bool in_bucket = formats::IsInBucket(location);
    ASSIGN_OR_RETURN(auto drive, in_bucket ? NewS3Drive(location) : NewFolderDrive(place));
    locations.push_back({std::move(drive), /*is_folder=*/!in_bucket});
  }
  return locations;
}

// Runs `use` on the flags' locations, and puts the problems that it meets in the report.
template <typename Use>
auto WithCopies(const CheckpointFlags& flags, CopyReport& report, CopySet::Progress progress,
                Use use) -> std::invoke_result_t<Use, CopySet&> {
  ASSIGN_OR_RETURN(const std::vector<CopyLocation> locations, LocationsOf(flags));
  CopySet copies(locations, std::move(progress));
  auto outcome = use(copies);
  report.problems = copies.problems();
  return outcome;
}

void NoProgress(uint64_t /*done*/, uint64_t /*total*/) {}

v1::CheckpointList ListOf(const std::vector<stored::CopyIndex>& indexes) {
  v1::CheckpointList list;
  for (const stored::CopyIndex& index : indexes)
    *list.add_checkpoints() = index.checkpoint().info();
  return list;
}

// Sends a copy's files to a server, apart from what an earlier attempt has left there.
class CopySender {
 public:
  CopySender(CopySet& copies, const stored::CopyIndex& index) : copies_(copies), index_(index) {}

  // FailedPrecondition: the server has lost some of them meanwhile.
  absl::Status Send(Client::Stager stage) {
    RETURN_IF_ERROR(copies_.Read(
        index_,
        [&](int shard, const std::string& name, uint64_t size) -> absl::StatusOr<uint64_t> {
          const File file{shard, name, size};
          ASSIGN_OR_RETURN(const uint64_t staged, StagedBytes(stage, file));
          const MutexLock lock(&mu_);
          files_.push_back(file);
          skipped_ += staged;
          return staged;
        },
        stage));
    // Asks for each file again, to find out whether a restart of the server has lost the earlier
    // ones.
    const MutexLock lock(&mu_);
    for (const File& file : files_) RETURN_IF_ERROR(stage(file.shard, file.name, file.size, ""));
    return absl::OkStatus();
  }

  uint64_t skipped() const {
    const MutexLock lock(&mu_);
    return skipped_;
  }

 private:
  struct File {
    int shard = 0;
    std::string name;
    uint64_t size = 0;
  };

  // How much of the file the server has staged: all of it, or a number of whole MiB. The server
  // only says whether it has a given offset, so this is a binary search.
  static absl::StatusOr<uint64_t> StagedBytes(Client::Stager stage, const File& file) {
    uint64_t has = 0;
    uint64_t lacks = (file.size + kMiB - 1) / kMiB + 1;
    // Most files are not there at all, so the first probe is for one MiB.
    for (uint64_t asked = 1; has + 1 < lacks; asked = (has + lacks) / 2) {
      const absl::Status answer =
          stage(file.shard, file.name, std::min(asked * kMiB, file.size), "");
      if (!absl::IsFailedPrecondition(answer)) RETURN_IF_ERROR(answer);
      (answer.ok() ? has : lacks) = asked;
    }
    return std::min(has * kMiB, file.size);
  }

  CopySet& copies_;
  const stored::CopyIndex& index_;
  mutable Mutex mu_;
  std::vector<File> files_ ABSL_GUARDED_BY(mu_);
  uint64_t skipped_ ABSL_GUARDED_BY(mu_) = 0;
};

absl::StatusOr<v1::CheckpointInfo> SendAndRestore(const Client& client, CopySet& copies,
                                                  const stored::CopyIndex& index,
                                                  const RestoreOptions& options,
                                                  CopyReport& report) {
  for (int attempt = 1;; ++attempt) {
    CopySender sender(copies, index);
    auto restored = client.RestoreCopy(
        index.checkpoint().SerializeAsString(),
        [&](Client::Stager stage) { return sender.Send(stage); }, options);
    const absl::Status& status = restored.status();
    if (restored.ok() && sender.skipped() > 0)
      report.notes.push_back(HumanBytes(sender.skipped()) + " was on the server already");
    if (IsAccessError(status))
      report.notes.emplace_back("run the same command again, and it goes on where it stopped");
    if (restored.ok() || VerdictOf(status)) return restored;
    // The server has lost the files, or has refused some that may have changed while they waited.
    const bool send_again =
        absl::IsFailedPrecondition(status) || (absl::IsDataLoss(status) && sender.skipped() > 0);
    if (send_again && attempt < kMostRestoreAttempts) continue;
    return absl::IsDataLoss(status) ? CopyError(Verdict::kDamaged, status.message()) : status;
  }
}

// `outcome` is that of CopySet::Verify, and there is some problem.
absl::Status DescribeFailedVerification(const stored::CopyIndex& index, const absl::Status& outcome,
                                        const std::vector<CopyProblem>& problems) {
  const bool damaged = std::ranges::count(problems, Verdict::kDamaged, &CopyProblem::verdict) > 0;
  const Verdict verdict = VerdictOf(outcome).value_or(
      damaged || problems.empty() ? Verdict::kDamaged : problems.front().verdict);
  std::string message = absl::StrFormat("the %d+%d copy of '%s' ", index.data_pieces(),
                                        index.parity_pieces(), index.checkpoint().info().name());
  if (outcome.ok()) {
    absl::StrAppend(&message, "can still be restored");
  } else {
    absl::StrAppend(&message, "cannot be restored from these locations",
                    IsAccessError(outcome) ? " for now" : "");
  }
  absl::StrAppend(&message,
                  verdict == Verdict::kDamaged
                      ? "; it is damaged, so copy the checkpoint again to repair it"
                      : "; not all of it could be read, so verify it again once it can be");
  return CopyError(verdict, message);
}

// One line for each problem. So as not to repeat itself, it leaves out those that `said` quotes.
std::string DescribeProblems(const std::vector<CopyProblem>& problems, absl::string_view said) {
  std::string lines;
  size_t count = 0;
  for (const CopyProblem& problem : problems) {
    if (absl::StrContains(said, problem.error) || ++count > kMostProblemsShown) continue;
    absl::StrAppend(&lines, "\n  ", VerdictName(problem.verdict), ": ", problem.error);
  }
  if (count > kMostProblemsShown)
    absl::StrAppend(&lines, "\n  and ", count - kMostProblemsShown, " more, which --json lists");
  return lines;
}

// What PrintJson prints for the message.
absl::StatusOr<std::string> JsonOf(const google::protobuf::Message& message) {
  const std::ostringstream text;
  std::streambuf* const output = std::cout.rdbuf(text.rdbuf());
  const absl::Status printed = PrintJson(message);
  std::cout.rdbuf(output);
  RETURN_IF_ERROR(printed);
  return text.str();
}

void PrintWithReport(nlohmann::ordered_json json, const CopyReport& report) {
  if (report.verified) {
    json["restorable"] = nullptr;
    if (report.restorable) json["restorable"] = *report.restorable;
  }
  json["problems"] = nlohmann::ordered_json::array();
  for (const CopyProblem& problem : report.problems) {
    json["problems"].push_back({{"verdict", std::string(VerdictName(problem.verdict))},
                                {"path", problem.path},
                                {"error", problem.error}});
  }
  std::cout << json.dump(1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) << '\n';
}

}  // namespace

absl::StatusOr<v1::CheckpointInfo> WriteCopy(const Client& client, const CheckpointFlags& flags,
                                             ProgressLine& line, CopyReport& report,
                                             uint64_t& fetched) {
  ASSIGN_OR_RETURN(const std::vector<CopyLocation> locations, LocationsOf(flags));
  ASSIGN_OR_RETURN(const std::string bytes, client.ReadCheckpoint(flags.name));
  stored::CheckpointRecord record;
  if (!record.ParseFromString(bytes))
    return absl::InternalError("the server's record does not parse");
  CopySet copies(locations, line.Bytes("copying"));
  const int parity = flags.parity.value_or(ErasureLayout::DefaultParity(flags.locations.size()));
  const absl::StatusOr<uint64_t> written =
      copies.Write(record, parity, [&](int shard, const std::string& file, CopySet::Visitor visit) {
        return client.ReadCheckpointFile(record.info(), shard, file, visit);
      });
  // The server sends its files unchecked. Having it verify them makes it learn of the damage too.
  if (absl::IsDataLoss(written.status()) || absl::IsNotFound(written.status())) {
    const absl::Status verified =
        client.VerifyCheckpoint(flags.name, line.Shards("verifying")).status();
    report.notes.push_back(
        verified.ok() ? "the server has since verified the checkpoint, so try this copy again"
                      : absl::StrCat("the server says: ", verified.message()));
    if (absl::IsNotFound(written.status()) && absl::IsDataLoss(verified))
      return CopyError(Verdict::kDamaged, written.status().message());
  }
  ASSIGN_OR_RETURN(fetched, written);
  for (const std::string& folder : copies.EmptyFolders()) {
    report.notes.push_back(absl::StrCat(
        folder,
        " held none of the earlier copies, and now has this one; check that its disk is "
        "mounted"));
  }
  return record.info();
}

absl::StatusOr<v1::CheckpointInfo> RestoreCopy(const Client& client, const CheckpointFlags& flags,
                                               const RestoreOptions& options, ProgressLine& line,
                                               CopyReport& report) {
  return WithCopies(flags, report, line.Bytes("sending"),
                    [&](CopySet& copies) -> absl::StatusOr<v1::CheckpointInfo> {
                      ASSIGN_OR_RETURN(const stored::CopyIndex index, copies.Find(flags.name));
                      return SendAndRestore(client, copies, index, options, report);
                    });
}

absl::StatusOr<v1::CheckpointList> ListCopies(const CheckpointFlags& flags, CopyReport& report) {
  ASSIGN_OR_RETURN(const auto indexes, WithCopies(flags, report, NoProgress,
                                                  [](CopySet& copies) { return copies.List(); }));
  return ListOf(indexes);
}

absl::StatusOr<v1::CheckpointInfo> VerifyCopy(const CheckpointFlags& flags, ProgressLine& line,
                                              CopyReport& report) {
  report.verified = true;
  const auto verify = [&](CopySet& copies) -> absl::StatusOr<v1::CheckpointInfo> {
    ASSIGN_OR_RETURN(const stored::CopyIndex index, copies.Find(flags.name));
    const absl::Status outcome = copies.Verify(index);
    if (!VerdictOf(outcome)) RETURN_IF_ERROR(outcome);
    const std::vector<CopyProblem> problems = copies.problems();
    if (outcome.ok()) report.restorable = true;
    if (outcome.ok() && problems.empty()) return index.checkpoint().info();
    return DescribeFailedVerification(index, outcome, problems);
  };
  auto verified = WithCopies(flags, report, line.Bytes("verifying"), verify);
  if (!report.restorable && VerdictOf(verified.status()) == Verdict::kDamaged)
    report.restorable = false;
  return verified;
}

absl::Status DeleteCopy(const CheckpointFlags& flags, CopyReport& report) {
  return WithCopies(flags, report, NoProgress,
                    [&](CopySet& copies) { return copies.Delete({flags.name}); });
}

absl::StatusOr<v1::CheckpointList> PruneCopies(const CheckpointFlags& flags, bool dry_run,
                                               CopyReport& report) {
  const auto prune = [&](CopySet& copies) -> absl::StatusOr<v1::CheckpointList> {
    ASSIGN_OR_RETURN(const auto indexes, copies.ListAll());
    v1::CheckpointList to_delete = SelectForPruning(ListOf(indexes), flags.keep, flags.prefix);
    std::set<std::string> names;
    for (const v1::CheckpointInfo& copy : to_delete.checkpoints()) names.insert(copy.name());
    if (!dry_run) RETURN_IF_ERROR(copies.Delete(names));
    return to_delete;
  };
  return WithCopies(flags, report, NoProgress, prune);
}

absl::Status ReportFailure(const absl::Status& outcome, const CopyReport& report, bool json) {
  if (outcome.ok()) return outcome;
  std::string message(outcome.message());
  for (const std::string& note : report.notes) absl::StrAppend(&message, "; ", note);
  if (const std::optional<Verdict> verdict = VerdictOf(outcome); verdict && json)
    PrintWithReport({{"verdict", std::string(VerdictName(*verdict))}, {"error", message}}, report);
  return {outcome.code(), message + DescribeProblems(report.problems, message)};
}

void Warn(const CopyReport& report) {
  for (const std::string& note : report.notes) std::cerr << note << '\n';
  if (report.problems.empty()) return;
  std::cerr << "these could not be used:" << DescribeProblems(report.problems, "") << '\n';
}

absl::Status PrintJson(const google::protobuf::Message& message, const CopyReport& report) {
  if (!report.verified && report.problems.empty()) return PrintJson(message);
  ASSIGN_OR_RETURN(const std::string text, JsonOf(message));
  auto json = nlohmann::ordered_json::parse(text);
  if (report.verified) json["verdict"] = "intact";
  PrintWithReport(std::move(json), report);
  return absl::OkStatus();
}

}  // namespace embank::cli
