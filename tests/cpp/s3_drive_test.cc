// What is particular to S3. The suite for every Drive is in drive_test.cc.

#include "storage/s3/s3_drive.h"

#include <optional>
#include <random>

#include "absl/strings/str_cat.h"
#include "storage/base/bytes.h"
#include "storage/s3/s3_settings.h"
#include "tests/support/s3_bucket.h"
#include "tests/support/s3_script.h"
#include "tests/support/status_matchers.h"

namespace embank {
namespace {

using enum absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::string RandomBytes(size_t size) {
  std::string bytes(size, '\0');
  std::ranges::generate(bytes, std::minstd_rand(size));
  return bytes;
}

class EnvironmentTest : public testing::Test {
 protected:
  // Until the end of the test.
  void Set(const char* name, const std::string& value) {
    const char* before = std::getenv(name);
    saved_.emplace(name, before == nullptr ? "" : before);
    setenv(name, value.c_str(), 1);
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) setenv(name.c_str(), value.c_str(), 1);
  }

  void SetMadeUpAccount() {
    Set("AWS_ACCESS_KEY_ID", "id");
    Set("AWS_SECRET_ACCESS_KEY", "hush-secret");
    Set("AWS_SESSION_TOKEN", "hush-token");
    Set("AWS_REGION", "eu-west-1");
    Set("AWS_ENDPOINT_URL", "");
    Set("AWS_ENDPOINT_URL_S3", "");
    Set("EMBANK_S3_RETRY_SECONDS", "");
  }

 private:
  std::map<std::string, std::string> saved_;
};

// These read settings and make no Drive, so they can send nothing.
class S3SettingsTest : public EnvironmentTest {
  void SetUp() override { SetMadeUpAccount(); }
};

TEST_F(S3SettingsTest, FindsTheBucket) {
  const auto address = [](const std::string& url) {
    const S3Settings found = Must(ReadS3Settings(url));
    return absl::StrCat(found.scheme, "://", found.host, found.bucket_path, "/", found.prefix);
  };
  EXPECT_EQ(address("s3://b/x//y"), "https://b.s3.eu-west-1.amazonaws.com/x/y/");
  EXPECT_EQ(address("s3://a.b/"), "https://s3.eu-west-1.amazonaws.com/a.b/");
  EXPECT_EQ(address("s3://b?region=cn-north-1"), "https://b.s3.cn-north-1.amazonaws.com.cn/");
  Set("AWS_ENDPOINT_URL", "http://127.0.0.1:1/");
  EXPECT_EQ(address("s3://b"), "http://127.0.0.1:1/b/");
  Set("AWS_ENDPOINT_URL_S3", "https://127.0.0.1:2/base");
  EXPECT_EQ(address("s3://b/x/"), "https://127.0.0.1:2/base/b/x/");
  EXPECT_EQ(address("s3://b/x?endpoint=http://127.0.0.1:3"), "http://127.0.0.1:3/b/x/");
  EXPECT_EQ(address("gs://b/x?key=AWS"), "https://storage.googleapis.com/b/x/");
}

TEST_F(S3SettingsTest, RefusesBadAddressesWithoutRepeatingPasswords) {
  for (const char* url : {"b/x", "s3://", "s3:///x", "s3://..", "s3://b/../x", "s3://id:hush@b"}) {
    const absl::Status status = ReadS3Settings(url).status();
    EXPECT_THAT(status, FailsWith(kInvalidArgument, "s3://BUCKET"));
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
  for (const char* endpoint : {"127.0.0.1:1", "ftp://127.0.0.1", "http://id:hush@127.0.0.1"}) {
    Set("AWS_ENDPOINT_URL", endpoint);
    const absl::Status status = ReadS3Settings("s3://b").status();
    EXPECT_THAT(status, FailsWith(kInvalidArgument, "AWS_ENDPOINT_URL"));
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
}

TEST_F(S3SettingsTest, NamesMissingOrMalformedCredentials) {
  Set("AWS_SESSION_TOKEN", "token\n");
  EXPECT_THAT(ReadS3Settings("s3://b"), FailsWith(kInvalidArgument, "AWS_SESSION_TOKEN"));
  for (const char* name : {"AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"}) {
    Set(name, "");
    EXPECT_THAT(ReadS3Settings("s3://b"),
                FailsWith(kFailedPrecondition, absl::StrCat(name, " is not set")));
  }
}

TEST_F(S3SettingsTest, RetriesForTwoMinutesUnlessToldOtherwise) {
  EXPECT_EQ(Must(ReadS3Settings("s3://b")).retry_time, absl::Minutes(2));
  for (const char* seconds : {"soon", "-1", "nan"}) {
    Set("EMBANK_S3_RETRY_SECONDS", seconds);
    EXPECT_THAT(ReadS3Settings("s3://b"), FailsWith(kInvalidArgument, "EMBANK_S3_RETRY_SECONDS"));
  }
}

class S3DriveTest : public EnvironmentTest {
 protected:
  static void ExpectEveryCallToFail(Drive& drive, absl::StatusCode code, const char* words) {
    EXPECT_THAT(drive.List(""), FailsWith(code, words));
    EXPECT_THAT(drive.Open("file"), FailsWith(code, words));
    EXPECT_THAT(drive.Sync("file"), FailsWith(code, words));
    EXPECT_THAT(drive.Remove("file"), FailsWith(code, words));
    // SeaweedFS refuses a write to a missing bucket as one that the user may not create.
    EXPECT_THAT(drive.Put("file", "x").ToString(), HasSubstr("bucket"));
  }

  const std::string url_ = NewTestPrefix();
  const std::unique_ptr<Drive> drive_ = Must(NewS3Drive(url_));
};

// This goes first, since a new server makes all but empty files wait for about 15 seconds.
TEST_F(S3DriveTest, ListsAndRemovesMoreThanAPage) {
  std::vector<std::string> names;
  for (int i = 1000; i < 2010; ++i) {
    names.push_back(absl::StrCat(i));
    ASSERT_OK(drive_->Put(names.back() + (i % 100 == 0 ? "/inner" : ""), ""));
  }
  EXPECT_EQ(Must(drive_->List("")), names);
  ASSERT_OK(drive_->Remove(""));
  EXPECT_THAT(Must(drive_->List("")), IsEmpty());
}

TEST_F(S3DriveTest, LargeFilesGoInPartsAndAppearAtTheirSync) {
  for (const size_t size : {8 * kMiB, 16 * kMiB, 17 * kMiB + 3}) {
    const std::string name = absl::StrCat(size);
    const std::string contents = RandomBytes(size);
    const auto writer = Must(drive_->Create(name));
    for (size_t at = 0; at < size; at += 700'001) {
      ASSERT_OK(writer->Append({{absl::string_view(contents).substr(at, 700'001)}}));
    }
    EXPECT_THAT(drive_->Sync(name), FailsWith(kNotFound, name));
    ASSERT_OK(writer->Sync());
    EXPECT_THAT(writer->Append({{"more"}}), FailsWith(kFailedPrecondition, "ends a file"));
    EXPECT_TRUE(Must(drive_->Get(name)) == contents);

    const auto reader = Must(drive_->Open(name));
    std::string piece(300'000, '\0');
    for (const size_t at : {size - piece.size(), size_t{1}, 4 * kMiB - 5}) {
      ASSERT_OK(reader->Read(at, piece));
      EXPECT_TRUE(piece == contents.substr(at, piece.size())) << at;
    }
  }
}

TEST_F(S3DriveTest, AbandonedWriterLeavesTheOldFile) {
  ASSERT_OK(drive_->Put("file", "old"));
  ASSERT_OK(Must(drive_->Create("file"))->Append({{RandomBytes(9 * kMiB)}}));
  EXPECT_EQ(Must(drive_->Get("file")), "old");
}

TEST_F(S3DriveTest, ReaderNeverMixesTwoVersions) {
  ASSERT_OK(drive_->Put("file", std::string(kMiB, 'a')));
  const auto reader = Must(drive_->Open("file"));
  ASSERT_OK(drive_->Put("file", std::string(kMiB, 'b')));
  std::string bytes(kMiB, '\0');
  EXPECT_THAT(reader->Read(0, bytes), FailsWith(kUnavailable, "replaced"));
}

TEST_F(S3DriveTest, KeepsEmptyFilesAndOddNames) {
  const std::string odd = "a b+c&d=<é>%41?#";
  ASSERT_OK(drive_->Put(odd + "/" + odd, ""));
  EXPECT_THAT(Must(drive_->List(odd)), ElementsAre(odd));
  EXPECT_EQ(Must(drive_->Get(odd + "/" + odd)), "");
  EXPECT_THAT(drive_->Put("", "x"), FailsWith(kInvalidArgument, url_));
}

TEST_F(S3DriveTest, WrongSecretIsAnError) {
  Set("AWS_SECRET_ACCESS_KEY", "wrong");
  ExpectEveryCallToFail(*Must(NewS3Drive(url_)), kPermissionDenied, "SignatureDoesNotMatch");
}

TEST_F(S3DriveTest, MissingBucketIsAnError) {
  ExpectEveryCallToFail(*Must(NewS3Drive("s3://absent/x")), kFailedPrecondition,
                        "no bucket 'absent'");
}

class S3FaultTest : public EnvironmentTest {
 protected:
  // One server for all, since stopping it takes two seconds.
  static void SetUpTestSuite() { script_.emplace(); }
  static void TearDownTestSuite() { script_.reset(); }

  std::unique_ptr<Drive> Answering(std::vector<S3Script::Answer> answers,
                                   const char* retry_seconds = "") {
    script_->Play(std::move(answers));
    SetMadeUpAccount();
    Set("AWS_ENDPOINT_URL_S3", script_->endpoint());
    Set("EMBANK_S3_RETRY_SECONDS", retry_seconds);
    Set("no_proxy", "127.0.0.1");
    return Must(NewS3Drive("s3://b"));
  }

  static std::string Error(const char* code, const char* message = "") {
    return absl::StrCat("<Error><Code>", code, "</Code><Message>", message, "</Message></Error>");
  }

  const S3Script::Answer started_ = {
      200, "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>"};
  static inline std::optional<S3Script> script_;
};

TEST_F(S3FaultTest, RetriesWhatMayPass) {
  EXPECT_OK(
      Answering({{503, Error("SlowDown")}, {0}, {400, Error("BadDigest")}, {200}})->Put("k", "x"));
  EXPECT_EQ(script_->requests().size(), 4);
}

TEST_F(S3FaultTest, WaitsOnceForAnOutageAndAgainForTheNext) {
  const std::vector<S3Script::Answer> outage(20, {503, Error("SlowDown")});
  const auto drive = Answering(outage, "0.2");
  EXPECT_THAT(drive->Put("k", "x"), FailsWith(kUnavailable, "HTTP 503, SlowDown"));
  EXPECT_GT(script_->requests().size(), 1);
  script_->Play(outage);
  EXPECT_THAT(drive->Put("k", "x"), FailsWith(kUnavailable, "HTTP 503, SlowDown"));
  EXPECT_EQ(script_->requests().size(), 1);
  script_->Play({{200}, {503}, {200}});
  EXPECT_OK(drive->Put("k", "x"));
  EXPECT_OK(drive->Put("k", "x"));
}

TEST_F(S3FaultTest, AnArchivedObjectIsNoRefusalOfTheCredentials) {
  const auto drive = Answering({{403, Error("InvalidObjectState")}, {403, Error("AccessDenied")}});
  const absl::Status archived = drive->Open("k").status();
  EXPECT_THAT(archived, FailsWith(kFailedPrecondition, "InvalidObjectState"));
  EXPECT_TRUE(IsArchived(archived));
  EXPECT_FALSE(IsArchived(drive->Open("k").status()));
}

TEST_F(S3FaultTest, CompletionThatAnswers200MayHaveFailed) {
  const auto drive = Answering(
      {started_, {}, {}, {200, " "}, {200, Error("InternalError")}, {400, Error("InvalidPart")}});
  EXPECT_THAT(drive->Put("k", std::string(9 * kMiB, 'x')),
              FailsWith(kFailedPrecondition, "InvalidPart"));
  const char* complete = "POST /b/k?uploadId=u";
  EXPECT_THAT(script_->requests(),
              ElementsAre("POST /b/k?uploads=", "PUT /b/k?partNumber=1&uploadId=u",
                          "PUT /b/k?partNumber=2&uploadId=u", complete, complete, complete,
                          "DELETE /b/k?uploadId=u"));
}

TEST_F(S3FaultTest, AbandonedWriterAbortsItsUpload) {
  ASSERT_OK(Must(Answering({started_, {}, {}})->Create("k"))->Append({{std::string(9 * kMiB, 0)}}));
  EXPECT_EQ(script_->requests().back(), "DELETE /b/k?uploadId=u");
}

TEST_F(S3FaultTest, StrangeAnswersAreNeitherEmptyListingsNorMissingFiles) {
  const auto drive = Answering({{200, "<html/>"}, {404}, {301, "", "x-amz-bucket-region: r2\r\n"}});
  EXPECT_THAT(drive->List(""), FailsWith(kUnavailable, "not a whole listing"));
  EXPECT_THAT(drive->Open("k"), FailsWith(kFailedPrecondition, "HTTP 404"));
  EXPECT_THAT(drive->List(""), FailsWith(kFailedPrecondition, "set AWS_REGION to r2"));
}

TEST_F(S3FaultTest, MessagesHoldNoSecrets) {
  const absl::Status status =
      Answering({{400, Error("ExpiredToken", "hush-token hush-secret")}})->Put("k", "x");
  EXPECT_THAT(status, FailsWith(kPermissionDenied, "ExpiredToken"));
  EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
}

}  // namespace
}  // namespace embank
