// The limits that the API imposes on callers. docs/reference.md states them for users.

#pragma once

#include <cstddef>
#include <cstdint>

namespace embank {

// A row of this width with two slots still fits in one page of the row cache.
inline constexpr int64_t kMaxDim = 4096;
inline constexpr size_t kMaxTableNameBytes = 255;
inline constexpr size_t kMaxTablesPerNamespace = 1024;
inline constexpr uint32_t kMaxTableNumber = (1U << 30) - 2;
inline constexpr size_t kMaxPartialLoadsPerTable = 4096;

inline constexpr size_t kMaxNamespaceNameBytes = 63;
inline constexpr size_t kMaxNamespaces = 64;
inline constexpr uint32_t kMaxShards = 256;

inline constexpr size_t kMaxCheckpointNameBytes = 128;
inline constexpr size_t kMaxCheckpointMetadataBytes = size_t{16} << 10;
inline constexpr size_t kMaxCheckpointsPerNamespace = 256;
inline constexpr int kMaxJobFiles = 1024;
// With its framing, a part stays below the 4 MiB that a gRPC client accepts by default.
inline constexpr size_t kMaxJobFilePartBytes = 4'000'000;

inline constexpr size_t kMaxMessageBytes = size_t{8} << 20;
inline constexpr size_t kMaxIdsPerMessage = size_t{1} << 18;
inline constexpr size_t kMaxFeaturesPerMessage = 4096;
// Limits the total size, as float32, of the rows that the bags of one message refer to. Those rows
// are not sent, so kMaxMessageBytes does not bound them.
inline constexpr size_t kMaxPooledBytes = size_t{64} << 20;
inline constexpr int kMaxReplicas = 512;
inline constexpr size_t kMaxJobNameBytes = 255;
// How often the clients and the server send an update whose attempts the shards keep refusing.
inline constexpr uint32_t kMaxUpdateAttempts = 100;

// The most payload that the clients and Retrieve put in one message. With names and framing added,
// the message stays below the 4 MiB that a gRPC client accepts by default.
inline constexpr size_t kPayloadBytesPerMessage = (size_t{4} << 20) - (size_t{64} << 10);

// The metadata key under which a caller announces the size of its messages.
inline constexpr char kMessageBytesKey[] = "embank-bytes";

// ReadCheckpoint returns a file in chunks of this size. Only the last chunk is shorter.
inline constexpr uint64_t kFileChunkBytes = 2 << 20;

}  // namespace embank
