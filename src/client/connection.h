// Single messages and streams to one server, with retries. It keeps gRPC to itself.

#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embank/v1/embank.pb.h"

namespace embank {

// Thread-safe.
class Connection {
 public:
  static std::shared_ptr<Connection> Open(const std::string& address, std::string namespace_name,
                                          absl::Duration timeout);
  virtual ~Connection() = default;

  virtual const std::string& namespace_name() const = 0;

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

  // Calls a unary method that is safe to repeat.
  virtual absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                            google::protobuf::Message& response) = 0;

  // The same for a method that destroys something: NotFound from a retry means that an earlier
  // attempt succeeded.
  virtual absl::Status CallDrop(const std::string& method, const google::protobuf::Message& request,
                                google::protobuf::Message& response) = 0;

  // Sets the request's writer, and has it applied once.
  virtual absl::Status Update(v1::UpdateRequest& request) = 0;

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

  // Passes each message to `visit` once, resuming after a broken stream.
  virtual absl::Status Retrieve(v1::RetrieveRequest request,
                                absl::FunctionRef<absl::Status(const v1::Rows&)> visit) = 0;
};

// Adds to an error that the update may have been applied in part.
absl::Status InDoubt(const absl::Status& status);

}  // namespace embank
