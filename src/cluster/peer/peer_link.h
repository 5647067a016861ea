// Calls to another server of the cluster, behind an interface that hides gRPC and the direct lane.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "src/transport/credentials.h"
#include "storage/base/mutex.h"

namespace embank {
namespace peer {
class DriveRequest;
class DriveResponse;
class ReportRequest;
class ReportResponse;
class ShardRequest;
class ShardResponse;
}  // namespace peer

// A call that fails in transit returns Unavailable, with the server's name in the message. A call
// to a server that hangs fails within seconds. Thread-safe.
class PeerLink {
 public:
  virtual ~PeerLink() = default;

  virtual absl::Status Drive(peer::DriveRequest& request, peer::DriveResponse& response,
                             absl::Duration timeout) = 0;
  virtual absl::Status Report(const peer::ReportRequest& request,
                              peer::ReportResponse& response) = 0;

  // Sends the request with the concatenation of `payload`, and passes each answer to `take`, which
  // may end the call by returning false.
  virtual absl::Status Shards(peer::ShardRequest request,
                              std::span<const absl::string_view> payload,
                              absl::FunctionRef<bool(peer::ShardResponse&)> take) = 0;

  // Fails the calls that are running, and all later ones.
  virtual void Sever() = 0;
};

// A link to each server that is up. Thread-safe.
class PeerLinks {
 public:
  struct Target {
    std::string address;
    uint64_t session = 0;
    uint32_t boot = 0;  // Of its machine.

    bool operator==(const Target&) const = default;
  };

  using Opener =
      std::function<std::shared_ptr<PeerLink>(const std::string& name, const std::string& address)>;

  explicit PeerLinks(Opener open) : open_(std::move(open)) {}

  // Severs the links whose session has ended, and opens those that are new.
  void Follow(const std::map<std::string, Target>& targets) ABSL_LOCKS_EXCLUDED(mu_);

  // Null while that server is down.
  std::shared_ptr<PeerLink> To(const std::string& name) const { return Find(name).second; }
  // The same, with the target that the link was opened for.
  std::pair<Target, std::shared_ptr<PeerLink>> Find(const std::string& name) const
      ABSL_LOCKS_EXCLUDED(mu_);

 private:
  const Opener open_;
  mutable Mutex mu_;
  std::map<std::string, std::pair<Target, std::shared_ptr<PeerLink>>> links_ ABSL_GUARDED_BY(mu_);
};

// Opens links over gRPC and the direct lane.
PeerLinks::Opener NetworkLinks(Credentials credentials);

}  // namespace embank
