// Keeps tables equal to those of another namespace, on any server.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "embank/v1/embank.pb.h"

namespace embank {

// All that it must remember is stored with the copies, so it may be killed at any moment. A copy
// that has to start again is filled as a draft, and then swapped in. Not thread-safe.
class Follower {
 public:
  // A namespace, and the calls of Connection on its servers.
  class Side {
   public:
    virtual ~Side() = default;

    virtual const std::string& namespace_name() const = 0;
    virtual absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                              google::protobuf::Message& response) = 0;
    virtual absl::Status Retrieve(
        v1::RetrieveRequest request,
        absl::FunctionRef<absl::Status(const v1::RetrieveResponse&)> visit) = 0;
  };

  struct Options {
    std::vector<std::string> tables;  // Empty: all.
    bool weights_only = false;
  };

  // What one pass has done for one table.
  struct Outcome {
    // OK: the copy has all changes from before the pass. Otherwise a later pass may succeed.
    absl::Status status;
    int64_t rows = 0;  // Loaded or evicted.
    bool has_started_again = false;
  };

  // The sides must outlive it.
  Follower(Side& source, Side& target, Options options)
      : source_(source), target_(target), options_(std::move(options)) {}

  // Brings each table up to date once. It checks all of them before it changes any.
  absl::StatusOr<std::map<std::string, Outcome>> Pass();

  // Whether an error of Pass may go away by itself.
  static bool IsPassing(const absl::Status& error);

 private:
  absl::StatusOr<std::vector<v1::TableInfo>> ChooseTables();
  v1::TableDefinition DefinitionOfCopy(const v1::TableInfo& table) const;
  // `copy` is null if the target has no table of that name.
  absl::Status CatchUp(const v1::TableInfo& table, const v1::TableInfo* copy, Outcome& outcome);
  absl::Status StartAgain(const v1::TableInfo& table, Outcome& outcome);
  // Gives the copy the table's vocabulary and optimizer. OutOfRange: they differ in more than that.
  absl::Status Adapt(const v1::TableInfo& table, const v1::TableInfo& copy);
  // Merges the changes since the copy's cursor, or all rows if it has none.
  absl::Status CopyChanges(const v1::TableInfo& table, const v1::TableInfo& copy, Outcome& outcome);
  absl::Status Merge(v1::MergeChangesRequest& request);

  Side& source_;
  Side& target_;
  const Options options_;
  bool has_found_tables_ = false;
  std::optional<v1::Writer> writer_;  // With its next sequence number.
};

}  // namespace embank
