// The names and outcomes of updates that take effect in two phases. docs/architecture.md has the
// protocol.

#pragma once

#include <cstdint>
#include <vector>

namespace embank {

namespace stored {
class Request;
class TransactionId;
}  // namespace stored

// Names one request of one writer.
struct RequestId {
  static RequestId Of(const stored::Request& saved);
  void Save(stored::Request& saved) const;
  bool operator==(const RequestId&) const = default;

  uint64_t writer = 0;
  uint64_t sequence = 0;
};

// Names one attempt at an update. A later attempt is made only once the earlier one cannot succeed.
struct TransactionId {
  static TransactionId Of(const stored::TransactionId& saved);
  void Save(stored::TransactionId& saved) const;
  bool operator==(const TransactionId&) const = default;

  // A hash that is the same on all servers, and is never zero.
  uint64_t digest() const;

  std::vector<RequestId> requests;  // One, or in a round one for each replica.
  uint32_t attempt = 0;
};

// What some shards say of a transaction. With no flag set, all of them have prepared it.
struct Votes {
  // Adds the votes of further shards. Different digests count as a refusal.
  void Add(const Votes& other);

  bool applied = false;    // A shard has begun to apply the update, so every shard has prepared it.
  bool refused = false;    // A shard will never prepare this attempt.
  bool missing = false;    // A shard has not prepared all of it so far.
  bool forgotten = false;  // A shard has forgotten the writer, and may have applied the update.
  uint64_t digest = 0;     // Of the transaction that was prepared. Zero if none was.
};

}  // namespace embank
