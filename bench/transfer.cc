// Measures `embank import` and `export` against a bare Load and Retrieve of the same table.
// Usage: embank_transfer_bench [MEBIBYTES [EXTENSION...]]

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "src/client/client.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/server_process.h"

namespace embank::bench {
namespace {

constexpr size_t kDim = 128;
constexpr size_t kRowBytes = kDim * sizeof(float);
constexpr size_t kDistinctRows = 16411;  // More than a message has. The table repeats them.
constexpr char kTable[] = "table";

// A server with a new store, so that no load pays for an earlier one.
struct Store {
  ScratchFolder folder;
  ServerProcess server{folder / "store"};
  Client client = Client::Connect(server.address());
};

struct Timing {
  std::string name;
  double seconds = 0;
  std::string peak_memory;
};

class Benchmark {
 public:
  explicit Benchmark(uint64_t bytes) : rows_(static_cast<int64_t>(bytes / kRowBytes)) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal(0, 0.1F);
    std::ranges::generate(std::span(values_).first(kDistinctRows * kDim),
                          [&] { return normal(random); });
    std::copy_n(values_.begin(), kDistinctRows * kDim, values_.begin() + kDistinctRows * kDim);
  }

  absl::Status Run(const std::vector<std::string>& extensions) {
    const ScratchFolder files;
    std::cout << absl::StrFormat("%d rows of width %d under SGD: %s.\n\n%-22s %8s %8s %8s %10s\n",
                                 rows_, kDim, HumanBytes(rows_ * kRowBytes), "", "seconds", "MiB/s",
                                 "of bare", "peak RSS");
    Timing load;
    {
      const Store store;
      ASSIGN_OR_RETURN(const v1::TableInfo table, CreateTable(store));
      ASSIGN_OR_RETURN(load, Time("bare Load", [&] { return BareLoad(store, table); }));
      Print(load, load);
      std::vector<Timing> exports;
      for (const std::string& extension : extensions) {
        ASSIGN_OR_RETURN(exports.emplace_back(),
                         Command(store, {"export", files / ("table" + extension)}));
      }
      // This comes last, so that the compactions after the load cannot flatter the exports.
      const auto discard = [](const RowsView&) { return absl::OkStatus(); };
      ASSIGN_OR_RETURN(const Timing retrieve, Time("bare Retrieve", [&] {
                         return store.client.Retrieve(table, std::nullopt, discard);
                       }));
      Print(retrieve, retrieve);
      for (const Timing& timing : exports) Print(timing, retrieve);
    }
    ASSIGN_OR_RETURN(const Timing disk,
                     Time("bare write and sync", [&] { return BareWrite(files / "bare"); }));
    Print(disk, disk);
    RETURN_IF_ERROR(RemoveLocal(files / "bare"));
    for (const std::string& extension : extensions) {
      const Store store;
      RETURN_IF_ERROR(CreateTable(store).status());
      std::vector<std::string> arguments = {"import", files / ("table" + extension)};
      if (extension == ".vec") arguments.emplace_back("--integer-tokens");
      ASSIGN_OR_RETURN(const Timing timing, Command(store, arguments));
      RETURN_IF_ERROR(CheckSample(store));
      Print(timing, load);
    }
    return absl::OkStatus();
  }

 private:
  std::span<const float> RowsFrom(size_t first, size_t rows) const {
    return std::span(values_).subspan(first % kDistinctRows * kDim, rows * kDim);
  }

  absl::StatusOr<v1::TableInfo> CreateTable(const Store& store) const {
    v1::TableDefinition definition;
    definition.set_name(kTable);
    definition.set_dim(kDim);
    definition.set_vocabulary_size(rows_);
    return store.client.CreateTable(definition);
  }

  absl::Status BareLoad(const Store& store, const v1::TableInfo& table) const {
    v1::Partition whole;
    whole.set_num_shards(1);
    return store.client.LoadStream(
        table, rows_, whole, [&](size_t first, size_t rows, v1::Rows& sent) {
          sent.set_parameters(std::string(AsBytes(RowsFrom(first, rows))));
          return absl::OkStatus();
        });
  }

  // What the disk alone allows an export.
  absl::Status BareWrite(const std::string& path) const {
    constexpr int64_t kRowsAtATime = kMiB / kRowBytes;
    ASSIGN_OR_RETURN(const std::unique_ptr<FileWriter> file, CreateBulkFile(path));
    for (int64_t first = 0; first < rows_; first += kRowsAtATime) {
      RETURN_IF_ERROR(file->Append({{AsBytes(RowsFrom(first, kRowsAtATime))}}));
    }
    return file->Sync();
  }

  // Compares about one row in a thousand with what was first loaded.
  absl::Status CheckSample(const Store& store) const {
    ASSIGN_OR_RETURN(const v1::TableInfo table, store.client.OpenTable(kTable));
    v1::Partition sample;
    sample.set_num_shards(1009);
    sample.set_layout(v1::Partition::MOD);
    return store.client.Retrieve(table, sample, [&](const RowsView& rows) {
      for (size_t i = 0; i < rows.ids.size(); ++i) {
        if (!std::ranges::equal(rows.parameters.subspan(i * kDim, kDim),
                                RowsFrom(rows.ids[i], 1))) {
          return absl::InternalError(absl::StrCat("row ", rows.ids[i], " is wrong"));
        }
      }
      return absl::OkStatus();
    });
  }

  static absl::StatusOr<Timing> Time(const std::string& name,
                                     absl::FunctionRef<absl::Status()> work) {
    sync();
    const absl::Time start = absl::Now();
    RETURN_IF_ERROR(work());
    return Timing{name, absl::ToDoubleSeconds(absl::Now() - start)};
  }

  // Runs the verb and the file that `arguments` start with.
  static absl::StatusOr<Timing> Command(const Store& store, std::vector<std::string> arguments) {
    const std::string name =
        arguments[0] + " " + std::filesystem::path(arguments[1]).extension().string();
    arguments.insert(arguments.begin(), EMBANK_BINARY);
    arguments.insert(arguments.end(), {"--table", kTable, "--server", store.server.address()});
    std::vector<char*> argv(arguments.size() + 1);
    std::ranges::transform(arguments, argv.begin(), [](std::string& text) { return text.data(); });
    rusage usage = {};
    const auto run = [&] {
      pid_t pid = 0;
      int status = 0;
      const bool done = posix_spawn(&pid, argv[0], nullptr, nullptr, argv.data(), environ) == 0 &&
                        wait4(pid, &status, 0, &usage) == pid && status == 0;
      return done ? absl::OkStatus() : absl::InternalError(name + " failed");
    };
    ASSIGN_OR_RETURN(Timing timing, Time(name, run));
    // Linux starts a child's peak at its parent's, so this is an upper bound.
    timing.peak_memory = HumanBytes(usage.ru_maxrss * kKiB);
    return timing;
  }

  void Print(const Timing& timing, const Timing& bare) const {
    std::cout << absl::StrFormat("%-22s %8.1f %8.0f %8.2f %10s\n", timing.name, timing.seconds,
                                 static_cast<double>(rows_ * kRowBytes) / kMiB / timing.seconds,
                                 bare.seconds / timing.seconds, timing.peak_memory)
              << std::flush;
  }

  const int64_t rows_;
  std::vector<float> values_ = std::vector<float>(2 * kDistinctRows * kDim);
};

}  // namespace
}  // namespace embank::bench

int main(int argc, char** argv) try {
  std::vector<std::string> extensions = {".index", ".safetensors", ".npy"};
  if (argc > 2) extensions.assign(argv + 2, argv + argc);
  const absl::Status status =
      embank::bench::Benchmark((argc > 1 ? std::stoul(argv[1]) : 4096) * embank::kMiB)
          .Run(extensions);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
