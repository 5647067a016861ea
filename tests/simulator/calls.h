// The model's rows as tables, and the clients' calls on them. Even and odd ids are in two tables.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "embank/v1/embank.pb.h"
#include "tests/simulator/model.h"
#include "tests/simulator/world.h"

namespace embank::sim {

// The namespace that the workers train.
inline constexpr char kTrained[] = "job";

// For lookups and updates, and for the calls that may take long.
inline const CallOptions kQuickCall = {.timeout = absl::Seconds(5), .may_repeat = true};
inline const CallOptions kSlowCall = {.timeout = absl::Minutes(10)};

template <typename T>
using Handler = std::function<absl::StatusOr<T>(Server&)>;

std::string TableOf(int64_t id);
std::vector<int64_t> AllIds();

// These three retry until they succeed.
void CreateTables(World& world, const std::string& space);
v1::CheckpointInfo CreateCheckpoint(World& world, const std::string& space,
                                    const std::string& name);
void DropNamespace(World& world, const std::string& space);

v1::UpdateRequest UpdateRequestFor(const std::string& space, int column,
                                   const Model::Update& update);
Handler<v1::UpdateResponse> UpdateCall(const v1::UpdateRequest& request);
// As one of two replicas. A round that the other has missed is a transient error.
Handler<v1::UpdateResponse> RoundCall(const v1::UpdateRequest& request, int replica);

Handler<v1::UpdateResponse> UpdateCall(const std::string& space, int column,
                                       const Model::Update& update);
// These two yield true. The first is for the checkpoints of kTrained.
Handler<bool> VerifyCall(const std::string& checkpoint);
Handler<bool> RestoreCall(const std::string& checkpoint, const std::string& into,
                          std::optional<int> shards, const std::string& space = kTrained);
Handler<std::vector<float>> LookupCall(const std::string& space, const std::vector<int64_t>& ids,
                                       const std::optional<v1::Receipt>& after = std::nullopt);
// Looks up the ids of one shard, with the transaction of that writer. NotFound: it is not included.
Handler<std::vector<float>> IncludingCall(const v1::ShardSet& only, const std::vector<int64_t>& ids,
                                          const v1::Writer& writer);

}  // namespace embank::sim
