// Sends single messages and streams to a server or a cluster, with retries. It hides gRPC and the
// direct lane from the rest of the client. python/embank/_attempts.py follows the same rules, and
// tests/python/test_client_retries.py holds both to them.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embank/v1/embank.pb.h"
#include "src/client/servers.h"
#include "src/transport/credentials.h"

namespace embank {

// Thread-safe.
class Connection {
 public:
  static std::shared_ptr<Connection> Open(const std::string& addresses, std::string namespace_name,
                                          absl::Duration timeout,
                                          std::optional<v1::Replica> replica,
                                          Credentials credentials);
  virtual ~Connection() = default;

  virtual const std::string& namespace_name() const = 0;
  virtual bool is_replica() const = 0;

  virtual Servers& servers() = 0;
  // Fetches the shard map first if it is missing or stale.
  virtual absl::StatusOr<std::shared_ptr<const Routes>> FindRoutes() = 0;

  // The generation of the namespace that this connection works on; zero until it has seen one.
  virtual uint64_t generation() const = 0;
  // Adopts the generation in the answer to a request that carried `sent`, unless the connection's
  // generation has changed since, as by its own restore.
  virtual void NoteGeneration(uint64_t sent, uint64_t answered) = 0;

  // Whether it has begun to change rows. Until then its reads go on through restores.
  virtual bool has_written() const = 0;

  // A request with the namespace and the generation filled in.
  template <typename Request>
  Request NewRequest() const {
    Request request;
    request.set_namespace_(namespace_name());
    constexpr bool kOnlyReads = std::is_same_v<Request, v1::LookupRequest> ||
                                std::is_same_v<Request, v1::RetrieveRequest> ||
                                std::is_same_v<Request, v1::SampleRequest> ||
                                std::is_same_v<Request, v1::GetShardMapRequest> ||
                                std::is_same_v<Request, v1::DescribeTableRequest> ||
                                std::is_same_v<Request, v1::ListTablesRequest> ||
                                std::is_same_v<Request, v1::ListCheckpointsRequest>;
    if (!kOnlyReads || has_written()) request.set_generation(generation());
    return request;
  }

  // Calls a unary method that is safe to repeat, at any server.
  virtual absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                            google::protobuf::Message& response) = 0;

  // The same for a method that destroys something: NotFound from a retry means that an earlier
  // attempt succeeded.
  virtual absl::Status CallDrop(const std::string& method, const google::protobuf::Message& request,
                                google::protobuf::Message& response) = 0;

  // The next four go to the server `to` unless it is empty or has just failed, and then to any.

  // `places` is empty, or has a buffer for each feature. Returns true if the rows were written to
  // those buffers that are not empty, and false if all rows are in the response.
  virtual absl::StatusOr<bool> Lookup(v1::LookupRequest& request, v1::LookupResponse& response,
                                      std::span<const std::span<char>> places,
                                      const std::string& to) = 0;

  virtual absl::Status Prefetch(const v1::LookupRequest& request, v1::LookupResponse& response,
                                const std::string& to) = 0;

  // Makes one call of an update, whose first message has a writer, and returns the answer. Only a
  // replica's part in a round may have several messages. An error is marked as in doubt if an
  // attempt may have taken effect.
  virtual absl::StatusOr<v1::UpdateResponse> Update(std::vector<v1::UpdateRequest> messages,
                                                    const std::string& to) = 0;

  // The same for one message that is no part of a round, and that the caller keeps.
  virtual absl::StatusOr<v1::UpdateResponse> Update(v1::UpdateRequest& request,
                                                    const std::string& to) = 0;

  // A new writer for the caller alone, with the first sequence number.
  virtual absl::StatusOr<v1::Writer> OpenWriter() = 0;

  // Calls `use` with a writer that no other call is using, and that may spend `requests` sequence
  // numbers. If the server has forgotten the writer (Aborted), calls it again with another. A
  // writer is not used again after a failure.
  virtual absl::Status WithWriter(size_t requests,
                                  absl::FunctionRef<absl::Status(const v1::Writer&)> use) = 0;

  // Streams `messages` messages, at least one, whose rows `fill` makes from their index. An error
  // from `fill` ends the call.
  virtual absl::Status Load(v1::LoadRequest::Header header, size_t messages,
                            absl::FunctionRef<absl::Status(size_t, v1::Rows&)> fill) = 0;

  // These have no deadline while the server lives. Each passes its messages to `report`, which may
  // change the request for a retry or end the call with an error, and returns the last.
  using Reporter = absl::FunctionRef<absl::Status(const v1::CheckpointProgress&)>;
  using Outcome = absl::StatusOr<v1::CheckpointProgress>;
  virtual Outcome Follow(const v1::CreateCheckpointRequest& request, Reporter report) = 0;
  virtual Outcome Follow(const v1::CheckpointRequest& verify, Reporter report) = 0;
  virtual Outcome Follow(const v1::RestoreCheckpointRequest& request, Reporter report) = 0;

  // Passes each message that has ids or a cursor to `visit` once, resuming after a broken stream.
  virtual absl::Status Retrieve(
      v1::RetrieveRequest request,
      absl::FunctionRef<absl::Status(const v1::RetrieveResponse&)> visit) = 0;

  // Returns how many rows went. It has no deadline while the server lives.
  virtual absl::StatusOr<int64_t> Evict(const v1::EvictRequest& request) = 0;
  // The same, with the checkpoints.
  virtual absl::StatusOr<v1::EvictResponse> Purge(const v1::EvictRequest& request) = 0;
};

// Marks an error as that of an update in doubt, and says so in its message. OK, and an error
// that has the mark already, are returned as they are, except that Aborted, which would have the
// update sent again under a new writer, becomes FailedPrecondition.
absl::Status NoteInDoubt(const absl::Status& status);

}  // namespace embank
