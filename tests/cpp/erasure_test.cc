#include <bit>
#include <random>

#include "absl/strings/str_cat.h"
#include "storage/drive/unreachable.h"
#include "storage/erasure/erasure_file.h"
#include "storage/erasure/quorum.h"
#include "tests/support/faulty_drive.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

TEST(ErasureCodeTest, ParityIsThatOfTheCauchyMatrix) {
  EXPECT_EQ(ErasureCode(4, 2).Encode("\x01\x02\x03\x04").runs.substr(4), "\x48\x0f");
}

TEST(ErasureLayoutTest, WorkedValues) {
  const struct {
    int k;
    uint64_t block, length, shard_size, file_size;
  } cases[] = {
      {4, kMiB, 0, 262144, 0},
      {4, kMiB, 1, 262144, 1},
      {4, kMiB, 1048575, 262144, 262144},
      {4, kMiB, 1048576, 262144, 262144},
      {4, kMiB, 1048577, 262144, 262145},
      {4, kMiB, 3145728, 262144, 786432},
      {3, kMiB, 1048576, 349526, 349526},
      {3, kMiB, 1048577, 349526, 349527},
      {12, kMiB, 10485765, 87382, 873821},
      {3, 10, 25, 4, 10},
      {1, kMiB, 1048577, 1048576, 1048577},
  };
  for (const auto& c : cases) {
    const ErasureLayout layout{c.k, 2, c.block};
    EXPECT_EQ(layout.ShardSize(), c.shard_size);
    EXPECT_EQ(layout.ShardFileSize(c.length), c.file_size);
  }
}

class ErasureFileTest : public testing::Test {
 protected:
  // Stores random bytes as the pieces ID0, ID1 and so on, and returns them.
  std::string Write(const ErasureObject& object) {
    std::string contents(object.length, '\0');
    for (char& byte : contents) byte = static_cast<char>(random_());
    std::vector<std::unique_ptr<FileWriter>> files(object.layout.pieces());
    for (size_t i = 0; i < files.size(); ++i)
      files[i] = Must(drive_.Create(absl::StrCat(object.id, i)));
    ErasureWriter writer(object, [&](const Stripe& stripe) {
      for (int i = 0; i < std::ssize(files); ++i) {
        EXPECT_OK(files[i]->Append({{stripe.heads[i], stripe.Run(i)}}));
      }
      return absl::OkStatus();
    });
    for (size_t at = 0; at < contents.size(); at += 333)
      EXPECT_OK(writer.Append(contents.substr(at, 333)));
    EXPECT_OK(writer.Finish());
    EXPECT_EQ(Must(drive_.Get(object.id + "0")).size(), object.PieceFileBytes());
    return contents;
  }

  ErasureReader Open(const ErasureObject& object, uint32_t lost = 0) {
    ErasureReader::Files files(object.layout.pieces());
    for (size_t i = 0; i < files.size(); ++i) {
      if ((lost >> i & 1) == 0) files[i] = Must(drive_.Open(absl::StrCat(object.id, i)));
    }
    return {object, std::move(files)};
  }

  static absl::StatusOr<std::string> Read(const ErasureReader& reader, uint64_t offset,
                                          size_t count) {
    std::string bytes(count, '\0');
    if (absl::Status read = reader.Read(offset, bytes); !read.ok()) return read;
    return bytes;
  }

  std::mt19937 random_{1};
  FaultyDrive drive_;
};

TEST_F(ErasureFileTest, EveryPatternOfUpToMLostPiecesDecodesAndNoOtherDoes) {
  for (const auto& [k, m] : {std::pair(1, 0), {2, 1}, {4, 2}, {8, 4}}) {
    const ErasureObject object{"x", 2501, {k, m, 1000}};
    const std::string contents = Write(object);
    for (uint32_t lost = 0; lost < 1U << (k + m); ++lost) {
      const auto read = Read(Open(object, lost), 0, contents.size());
      if (std::popcount(lost) <= m) {
        ASSERT_EQ(Must(read), contents) << k << "+" << m << " without " << lost;
      } else {
        ASSERT_THAT(read, FailsWith(StatusCode::kDataLoss, "good pieces"));
      }
    }
  }
}

TEST_F(ErasureFileTest, ReadsEveryRangeOfEveryLength) {
  for (uint64_t length = 0; length <= 31; ++length) {
    const ErasureObject object{"x", length, {3, 2, 10}};
    const std::string contents = Write(object);
    EXPECT_THAT(Open(object).Scrub().pieces, ElementsAre());
    const ErasureReader reader = Open(object, 0b00101);
    for (uint64_t offset = 0; offset <= length; ++offset) {
      for (uint64_t count = 0; offset + count <= length; ++count) {
        ASSERT_EQ(Must(Read(reader, offset, count)), contents.substr(offset, count));
      }
    }
    EXPECT_THAT(Read(reader, length, 1), FailsWith(StatusCode::kOutOfRange, "ends at"));
  }
}

TEST_F(ErasureFileTest, EveryFlippedByteIsFoundAndReadAround) {
  const ErasureObject object{"x", 45, {2, 1, 20}};
  const std::string contents = Write(object);
  for (const int piece : {0, 1, 2}) {
    const std::string path = absl::StrCat("x", piece);
    const std::string whole = Must(drive_.Get(path));
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string damaged = whole;
      damaged[at] ^= 4;
      ASSERT_OK(drive_.Put(path, damaged));
      ASSERT_THAT(Open(object).Scrub().pieces, ElementsAre(piece));
      ASSERT_EQ(Must(Read(Open(object), 0, 45)), contents);
    }
    ASSERT_OK(drive_.Put(path, whole));
  }
}

TEST_F(ErasureFileTest, AnIntactFrameOfAnotherObjectPieceOrBlockDoesNotPass) {
  const ErasureObject object{"x", 40, {2, 1, 20}};
  const std::string contents = Write(object);
  Write({"y", 40, object.layout});
  std::string swapped = Must(drive_.Get("x0"));
  std::rotate(swapped.end() - 28, swapped.end() - 14, swapped.end());
  for (const std::string& impostor : {Must(drive_.Get("y0")), Must(drive_.Get("x1")), swapped}) {
    ASSERT_OK(drive_.Put("x0", impostor));
    EXPECT_EQ(Must(Read(Open(object), 0, 40)), contents);
    EXPECT_TRUE(Open(object).Scrub().readable);
    EXPECT_FALSE(Open(object, 0b100).Scrub().readable);
  }
}

// Unreachable drives still have what they were sent, so a shard may be opened again from them.
TEST(CheckWithinParityTest, BlamesUnreachableDrivesOnlyIfTheOthersAreWithinTheParity) {
  const absl::Status silent = MarkUnreachable(absl::UnavailableError("no answer"));
  const absl::Status broken = absl::UnavailableError("Input/output error");
  EXPECT_OK(CheckWithinParity({{broken, absl::OkStatus()}}, 1));
  EXPECT_EQ(CheckWithinParity({{broken, silent}}, 1), silent);
  EXPECT_EQ(CheckWithinParity({{silent, broken}}, 1), silent);
  EXPECT_EQ(CheckWithinParity({{silent, broken, broken}}, 1), broken);
}

}  // namespace
}  // namespace embank
