#include "src/store/writer_pool.h"

#include "storage/base/status.h"

namespace embank {

absl::Status WriterPool::WithRequest(absl::FunctionRef<absl::Status(RequestId)> use) {
  while (true) {
    RequestId request{.sequence = 1};
    if (const MutexLock lock(&mu_); !idle_.empty()) {
      request = idle_.back();
      idle_.pop_back();
    }
    const bool is_fresh = request.writer == 0;
    if (is_fresh) {
      ASSIGN_OR_RETURN(request.writer, cluster_.NewWriterNumber());
    }
    const absl::Status outcome = use(request);
    if (absl::IsAborted(outcome) && !is_fresh) continue;
    RETURN_IF_ERROR(outcome);
    const MutexLock lock(&mu_);
    idle_.push_back({request.writer, request.sequence + 1});
    return absl::OkStatus();
  }
}

}  // namespace embank
