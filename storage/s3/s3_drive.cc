#include "storage/s3/s3_drive.h"

#include <limits>
#include <set>

#include "absl/strings/strip.h"
#include "storage/base/status.h"
#include "storage/s3/s3_client.h"
#include "storage/s3/s3_reader.h"
#include "storage/s3/s3_writer.h"
#include "storage/s3/s3_xml.h"

namespace embank {
namespace {

class S3Drive final : public Drive {
 public:
  explicit S3Drive(const S3Settings& settings)
      : prefix_(settings.prefix), client_(std::make_shared<S3Client>(settings)) {}

  std::string Describe(const std::string& path) const override {
    return std::string(absl::StripSuffix(client_->Describe(prefix_ + path), "/"));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    ASSIGN_OR_RETURN(std::string key, FileKey(path));
    return NewS3Writer(client_, std::move(key));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Draft(const std::string& path) override {
    return Create(path);
  }

  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    ASSIGN_OR_RETURN(std::string key, FileKey(path));
    return OpenS3Object(client_, std::move(key));
  }

  absl::Status Put(const std::string& path, absl::string_view contents) override {
    ASSIGN_OR_RETURN(const auto file, Create(path));
    RETURN_IF_ERROR(file->Append({{contents}}));
    return file->Sync();
  }

  absl::Status Sync(const std::string& path) override { return Open(path).status(); }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    const std::string prefix = FolderKey(folder);
    ASSIGN_OR_RETURN(const Listing listing, ListKeys(prefix));
    std::set<std::string> names;
    for (const auto* keys : {&listing.files, &listing.folders}) {
      for (const std::string& key : *keys) {
        names.emplace(absl::StripSuffix(absl::StripPrefix(key, prefix), "/"));
      }
    }
    names.erase("");
    return std::vector(names.begin(), names.end());
  }

  absl::Status Remove(const std::string& path) override {
    RETURN_IF_ERROR(RemoveFolder(FolderKey(path)));
    return path.empty() ? absl::OkStatus() : RemoveKey(prefix_ + path);
  }

  absl::StatusOr<uint64_t> FreeBytes() override { return std::numeric_limits<uint64_t>::max(); }

 private:
  // Whole keys, each longer than the prefix that was listed.
  struct Listing {
    std::vector<std::string> files;
    std::vector<std::string> folders;
  };

  // A request without a key would act on the bucket itself.
  absl::StatusOr<std::string> FileKey(const std::string& path) const {
    if (!path.empty()) return prefix_ + path;
    return absl::InvalidArgumentError(Describe(path) + " is a folder: name a file in it");
  }

  std::string FolderKey(const std::string& folder) const {
    return folder.empty() || folder.ends_with('/') ? prefix_ + folder : prefix_ + folder + "/";
  }

  absl::StatusOr<Listing> ListKeys(const std::string& prefix) {
    const std::string action = "list " + client_->Describe(prefix);
    S3Request request{.method = "GET",
                      .query = {{"delimiter", "/"}, {"list-type", "2"}, {"prefix", prefix}}};
    Listing listing;
    while (true) {
      ASSIGN_OR_RETURN(const S3Reply page, client_->Send(request, action));
      const auto collect = [&](const char* path, std::vector<std::string>& keys) {
        for (std::string& key : XmlTexts(page.body, path)) {
          if (key != prefix && key.starts_with(prefix)) keys.push_back(std::move(key));
        }
      };
      collect("/ListBucketResult/Contents/Key", listing.files);
      collect("/ListBucketResult/CommonPrefixes/Prefix", listing.folders);
      if (XmlText(page.body, "/ListBucketResult/IsTruncated") == "false") return listing;
      const std::string next = XmlText(page.body, "/ListBucketResult/NextContinuationToken");
      if (next.empty() || std::exchange(request.query["continuation-token"], next) == next) {
        return absl::UnavailableError(absl::StrCat("cannot ", action,
                                                   ": the answer is not a whole listing; check ",
                                                   client_->settings().names.endpoint));
      }
    }
  }

  // Goes folder by folder, since some stores list an emptied folder until it is itself removed.
  absl::Status RemoveFolder(const std::string& prefix) {
    ASSIGN_OR_RETURN(const Listing listing, ListKeys(prefix));
    for (const std::string& key : listing.files) RETURN_IF_ERROR(RemoveKey(key));
    for (const std::string& key : listing.folders) RETURN_IF_ERROR(RemoveFolder(key));
    return prefix.empty() ? absl::OkStatus() : RemoveKey(prefix);
  }

  absl::Status RemoveKey(const std::string& key) {
    const absl::Status removed =
        client_->Send({.method = "DELETE", .key = key}, "remove " + client_->Describe(key))
            .status();
    return absl::IsNotFound(removed) ? absl::OkStatus() : removed;
  }

  const std::string prefix_;
  const std::shared_ptr<S3Client> client_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Drive>> NewS3Drive(const std::string& url) {
  ASSIGN_OR_RETURN(const S3Settings settings, ReadS3Settings(url));
  return std::make_unique<S3Drive>(settings);
}

bool IsArchived(const absl::Status& error) { return error.GetPayload(kArchivedMark).has_value(); }

}  // namespace embank
