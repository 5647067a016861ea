// Single messages and streams to a server or a cluster, with retries. It keeps gRPC and the
// direct lane to itself.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embank/v1/embank.pb.h"
#include "src/transport/credentials.h"
#include "src/client/servers.h"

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
  // Asks for a map if there is none that it trusts.
  virtual absl::StatusOr<std::shared_ptr<const Routes>> FindRoutes() = 0;

  // The generation of the namespace that this connection works on; zero until it has seen one.
  virtual uint64_t generation() const = 0;
  // Takes the generation from the answer to a request that carried `sent`, unless it has moved on.
  virtual void NoteGeneration(uint64_t sent, uint64_t answered) = 0;

  // A request with the namespace and the generation filled in.
  template <typename Request>
  Request NewRequest() const {
    Request request;
    request.set_namespace_(namespace_name());
    request.set_generation(generation());
    return request;
  }

  // Calls a unary method that is safe to repeat: at `to` while that answers, or else at any server.
  virtual absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                            google::protobuf::Message& response, const std::string& to) = 0;
  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response) {
    return Call(method, request, response, "");
  }

  // The same for a method that destroys something: NotFound from a retry means that an earlier
  // attempt succeeded.
  virtual absl::Status CallDrop(const std::string& method, const google::protobuf::Message& request,
                                google::protobuf::Message& response) = 0;

  // Call for a Lookup. Returns whether the rows of each feature went to its place, if it has one
  // that is not empty, and not into the response.
  virtual absl::StatusOr<bool> Lookup(v1::LookupRequest& request, v1::LookupResponse& response,
                                      std::span<const std::span<char>> places,
                                      const std::string& to) = 0;

  // Gives an update a writer of its own, and has it applied once. Only a replica's part in a round
  // may have several messages.
  virtual absl::Status Update(std::vector<v1::UpdateRequest> messages, const std::string& to) = 0;

  // Streams `messages` messages, at least one, whose rows `fill` makes from their index. An error
  // from `fill` ends the call.
  virtual absl::Status Load(v1::LoadRequest::Header header, size_t messages,
                            absl::FunctionRef<absl::Status(size_t, v1::Rows&)> fill) = 0;

  // These have no deadline while the server lives. Each passes its messages to `report`, which may
  // change the request for a retry, and returns the last.
  using Reporter = absl::FunctionRef<void(const v1::CheckpointProgress&)>;
  using Outcome = absl::StatusOr<v1::CheckpointProgress>;
  virtual Outcome Follow(const v1::CreateCheckpointRequest& request, Reporter report) = 0;
  virtual Outcome Follow(const v1::CheckpointRequest& verify, Reporter report) = 0;
  virtual Outcome Follow(const v1::RestoreCheckpointRequest& request, Reporter report) = 0;

  // Passes each message that has ids to `visit` once, resuming after a broken stream.
  virtual absl::Status Retrieve(
      v1::RetrieveRequest request,
      absl::FunctionRef<absl::Status(const v1::RetrieveResponse&)> visit) = 0;

  // Returns how many rows went. It has no deadline while the server lives.
  virtual absl::StatusOr<int64_t> Evict(const v1::EvictRequest& request) = 0;
};

// Adds to an error that the update may have been applied in part.
absl::Status InDoubt(const absl::Status& status);

}  // namespace embank
