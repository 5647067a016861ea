#include "storage/rocksdb/db_env.h"

#include <fcntl.h>
#include <rocksdb/env.h>
#include <rocksdb/file_system.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <span>
#include <vector>

#include "absl/strings/match.h"
#include "storage/drive/local_file.h"

namespace embank {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// No single block of rows is this large.
constexpr size_t kReadAheadBytes = 64 << 10;

thread_local int readings_once = 0;

IOStatus ErrorOf(const absl::Status& status) {
  const std::string message(status.message());
  return absl::IsNotFound(status) ? IOStatus::PathNotFound(message) : IOStatus::IOError(message);
}

class TableFileReader final : public rocksdb::FSRandomAccessFile {
 public:
  TableFileReader(Descriptor fd, std::string path)
      : fd_(std::move(fd)), path_(std::move(path)), size_(lseek(fd_.get(), 0, SEEK_END)) {}

  IOStatus Read(uint64_t offset, size_t n, const IOOptions& /*options*/, rocksdb::Slice* result,
                char* scratch, IODebugContext* /*context*/) const override {
    size_t done = 0;
    while (done < n && offset + done < size_) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          pread(fd_.get(), scratch + done, n - done, static_cast<off_t>(offset + done)));
      if (count < 0) return ErrorOf(FileError("read", path_, errno));
      if (count == 0) return IOStatus::Corruption(path_ + " was cut short");
      done += count;
    }
    if (readings_once > 0 && n >= kReadAheadBytes) DropPagesBehind(fd_, offset);
    *result = {scratch, done};
    return IOStatus::OK();
  }

  IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count, const IOOptions& options,
                     IODebugContext* context) override {
    std::vector<rocksdb::FSReadRequest*> uncached;
    for (rocksdb::FSReadRequest& request : std::span(requests, count)) {
      const iovec room = {request.scratch, request.len};
      const auto offset = static_cast<off_t>(request.offset);
      if (std::cmp_equal(preadv2(fd_.get(), &room, 1, offset, RWF_NOWAIT), request.len)) {
        request.result = {request.scratch, request.len};
        request.status = IOStatus::OK();
      } else {
        readahead(fd_.get(), offset, request.len);
        uncached.push_back(&request);
      }
    }
    for (rocksdb::FSReadRequest* request : uncached) {
      request->status =
          Read(request->offset, request->len, options, &request->result, request->scratch, context);
    }
    return IOStatus::OK();
  }

  IOStatus Prefetch(uint64_t offset, size_t n, const IOOptions& /*options*/,
                    IODebugContext* /*context*/) override {
    // RocksDB then reads ahead into a buffer of its own, which saves a system call for each block.
    if (readings_once > 0) return IOStatus::NotSupported();
    readahead(fd_.get(), static_cast<off_t>(offset), n);
    return IOStatus::OK();
  }

 private:
  const Descriptor fd_;
  const std::string path_;
  const uint64_t size_;
};

// The files that list the table files, and the drafts of them.
bool IsMetadata(absl::string_view path) {
  const absl::string_view name = path.substr(path.rfind('/') + 1);
  return absl::StartsWith(name, "MANIFEST-") || absl::EndsWith(name, ".dbtmp");
}

class UnsyncedFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  using FSWritableFileOwnerWrapper::FSWritableFileOwnerWrapper;

  IOStatus Sync(const IOOptions& /*options*/, IODebugContext* /*context*/) override { return {}; }
  IOStatus Fsync(const IOOptions& /*options*/, IODebugContext* /*context*/) override { return {}; }
};

class UnsyncedFolder final : public rocksdb::FSDirectory {
 public:
  IOStatus Fsync(const IOOptions& /*options*/, IODebugContext* /*context*/) override { return {}; }
  IOStatus Close(const IOOptions& /*options*/, IODebugContext* /*context*/) override { return {}; }
};

class DbFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  DbFileSystem() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

  const char* Name() const override { return "EmbankFileSystem"; }

  IOStatus NewRandomAccessFile(const std::string& path, const rocksdb::FileOptions& /*options*/,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                               IODebugContext* /*context*/) override {
    absl::StatusOr<Descriptor> fd = Descriptor::Open(path, O_RDONLY);
    if (!fd.ok()) return ErrorOf(fd.status());
    *file = std::make_unique<TableFileReader>(*std::move(fd), path);
    return IOStatus::OK();
  }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* context) override {
    IOStatus created = target()->NewWritableFile(path, options, file, context);
    if (created.ok() && IsMetadata(path)) *file = std::make_unique<UnsyncedFile>(std::move(*file));
    return created;
  }

  IOStatus NewDirectory(const std::string& /*path*/, const IOOptions& /*options*/,
                        std::unique_ptr<rocksdb::FSDirectory>* folder,
                        IODebugContext* /*context*/) override {
    *folder = std::make_unique<UnsyncedFolder>();
    return IOStatus::OK();
  }
};

}  // namespace

ReadingOnce::ReadingOnce() { ++readings_once; }
ReadingOnce::~ReadingOnce() { --readings_once; }

rocksdb::Env* DbEnv() {
  // RocksDB's threads may use it until the process ends.
  static rocksdb::Env* const env =
      rocksdb::NewCompositeEnv(std::make_shared<DbFileSystem>()).release();
  return env;
}

}  // namespace embank
