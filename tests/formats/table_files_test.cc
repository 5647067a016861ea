// What the writer writes, the readers read.

#include <bit>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "src/formats/export_writer.h"
#include "src/formats/input.h"
#include "src/formats/line_reader.h"
#include "storage/base/bytes.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace embank::formats {
namespace {

// Any finite floats, denormals among them.
std::vector<float> RandomFloats(std::mt19937& random, size_t count) {
  std::vector<float> values;
  while (values.size() < count) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(random()));
    if (std::isfinite(value)) values.push_back(value);
  }
  return values;
}

// Tables change while they are exported, so the rows are often not as many as expected.
TEST(TableFilesTest, RoundTripsAnyNumberOfRowsInAnyBatches) {
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    const ScratchFolder folder;
    const std::string path = folder / std::array{"t", "t.safetensors", "t.npy", "t.vec"}[seed % 4];
    const Output output = Must(PlanOutput(path));
    const int dim = 1 + below(9);
    const int rows = below(4) == 0 ? below(3) : below(150);
    ExportRequest request{.name = "t",
                          .dim = dim,
                          .dynamic = output.format != Format::kNpy,
                          .slots = {"accumulators"},
                          .slot_dim = below(2) == 0 ? 1 : dim,
                          .definition = "{}",
                          .output = output};
    if (below(2) == 0) request.shards = 1 + below(4);
    std::vector<int64_t> ids(rows);
    for (int i = 0; i < rows; ++i) ids[i] = request.dynamic ? (i - 20) * 1'000'000'007LL : i;
    const std::vector<float> weights = RandomFloats(random, rows * dim);
    const std::vector<float> slot = RandomFloats(random, rows * request.slot_dim);

    ExportWriter writer = Must(ExportWriter::Create({Must(PlanExport(request))}));
    ASSERT_OK(writer.BeginTable(below(2) == 0 ? rows : below(150)));
    for (int done = 0; done < rows;) {
      const int count = std::min(below(40), rows - done);
      const auto run = [&](const auto& all) {
        const size_t width = all.size() / rows;
        return std::span(all).subspan(done * width, count * width);
      };
      ASSERT_OK(writer.Append({run(ids), run(weights), {{"accumulators", run(slot)}}}));
      done += count;
    }
    const std::vector<std::string> written = Must(writer.Finish());
    EXPECT_EQ(Must(ListLocalFolder(folder / "")).size(), written.size());

    const OpenedTable table = Must(OpenTable(Must(FindInput(path)), {}));
    EXPECT_EQ(table.rows->facts().dim, dim);
    std::map<std::string, std::string> read;
    RowBatch batch;
    do {
      ASSERT_OK(table.rows->Next(1 + below(40), batch));
      read["ids"] += batch.ids;
      read["weights"] += batch.parameters;
      read["slot"] += batch.slots["accumulators"];
    } while (batch.rows > 0);
    EXPECT_EQ(read["ids"], AsBytes(ids));
    EXPECT_EQ(read["weights"], AsBytes(weights));
    EXPECT_EQ(read["slot"], seed % 4 < 2 ? AsBytes(slot) : "");
  }
}

TEST(TableFilesTest, AnUnfinishedWriterLeavesTheOldFileAlone) {
  const ScratchFolder folder;
  std::ofstream(folder / "t.npy") << "old";
  const ExportRequest request{.name = "t", .dim = 1, .output = {Format::kNpy, folder / "t.npy"}};
  {
    ExportWriter writer = Must(ExportWriter::Create({Must(PlanExport(request))}));
    ASSERT_OK(writer.BeginTable(2));
    ASSERT_OK(writer.Append({std::array<int64_t, 1>{0}, std::array{1.0F}}));
  }
  EXPECT_THAT(Must(ListLocalFolder(folder / "")), testing::ElementsAre("t.npy"));
  EXPECT_EQ(std::filesystem::file_size(folder / "t.npy"), 3);
}

TEST(LineReaderTest, CountsLinesWhereverItsReadsEnd) {
  const ScratchFolder folder;
  constexpr int kLines = 70'000;
  for (const std::string ending : {"\n", "\r\n", "\r"}) {
    // Between them, the shifts put each byte of a line last in a read.
    for (size_t shift = 0; shift < 8; ++shift) {
      std::string text(shift, ' ');
      for (int i = 0; i < kLines; ++i) text += std::to_string(100'000 + i) + ending;
      std::ofstream(folder / "lines") << text;
      LineReader lines = Must(LineReader::Open(folder / "lines", OpenLocalFile));
      for (int i = 0; i < kLines; ++i) {
        ASSERT_EQ(Must(lines.Next()).value_or(""), std::to_string(100'000 + i));
      }
      EXPECT_FALSE(Must(lines.Next()).has_value());
      EXPECT_EQ(lines.line_number(), kLines);
    }
  }
}

}  // namespace
}  // namespace embank::formats
