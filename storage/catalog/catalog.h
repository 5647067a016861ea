// A small compare-and-swap store for what must be agreed on: tables, epochs, snapshot pointers.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "storage/base/status.h"

namespace embank {

// Linearizable and thread-safe.
class Catalog {
 public:
  struct Entry {
    std::string key;
    std::string value;
    uint64_t revision = 0;  // The commit that last wrote the key; 0 if it does not exist.
  };

  // In a cluster it has at most this many conditions, and as many changes.
  static constexpr size_t kMostKeys = 100;
  struct Transaction {
    std::map<std::string, uint64_t> expected_revisions;
    std::vector<std::string> erased_keys;
    std::vector<std::string> erased_prefixes;
    std::map<std::string, std::string> puts;  // Applied after the erasures.
  };

  virtual ~Catalog() = default;

  // A missing key yields an empty value with revision 0.
  virtual absl::StatusOr<Entry> Get(const std::string& key) = 0;

  // The entries whose keys start with `prefix`, in order of key.
  virtual absl::StatusOr<std::vector<Entry>> List(const std::string& prefix) = 0;

  // Applies all of the transaction durably and returns its revision, or none of it.
  // Aborted: a key did not have its expected revision. After any other failure the transaction
  // may take effect all the same, now or later, until one of its keys is at another revision.
  virtual absl::StatusOr<uint64_t> Commit(const Transaction& transaction) = 0;

  // After OK, no transaction that has failed can take effect any more, not even after a restart.
  // Cheap unless one has just failed.
  virtual absl::Status ResolvePending() = 0;
};

// For catalogs: the error of a commit that finds a key at another revision.
inline absl::Status Conflict(const std::string& key, uint64_t actual, uint64_t expected) {
  return absl::AbortedError(absl::StrCat("the catalog's entry ", key, " is at revision ", actual,
                                         ", not ", expected, ": someone else has changed it"));
}

// Catalog::List on a copy of the entries.
inline std::vector<Catalog::Entry> EntriesUnder(
    const std::map<std::string, Catalog::Entry>& entries, const std::string& prefix) {
  std::vector<Catalog::Entry> found;
  for (auto it = entries.lower_bound(prefix); it != entries.end() && it->first.starts_with(prefix);
       ++it)
    found.push_back(it->second);
  return found;
}

// Parses an entry's value as a protobuf message. A missing key yields an empty message.
template <typename Message>
absl::StatusOr<Message> ParseEntry(const Catalog::Entry& entry) {
  Message message;
  if (!message.ParseFromString(entry.value)) {
    return absl::DataLossError(absl::StrCat("the catalog's entry ", entry.key,
                                            " does not parse; restore the store from a backup"));
  }
  return message;
}

template <typename Message>
absl::StatusOr<std::vector<Message>> ParseEntries(const std::vector<Catalog::Entry>& entries) {
  std::vector<Message> messages;
  for (const Catalog::Entry& entry : entries) {
    ASSIGN_OR_RETURN(messages.emplace_back(), ParseEntry<Message>(entry));
  }
  return messages;
}

}  // namespace embank
