// Sends a worker's updates in all the ways in which the real clients do.

#pragma once

#include <optional>
#include <string>

#include "embank/v1/embank.pb.h"
#include "tests/simulator/calls.h"
#include "tests/simulator/model.h"
#include "tests/simulator/world.h"

namespace embank::sim {

class UpdateSender {
 public:
  // Opens a writer. With `replica`, the updates are that replica's parts in rounds.
  UpdateSender(World& world, int column, std::optional<int> replica);

  // Returns when the update is acknowledged. It goes as one call, or as a transaction of several.
  // `begin` is told the writer of a transaction that lookups can include.
  void Send(const std::string& what, const Model::Update& update, int64_t step,
            absl::FunctionRef<void(const v1::Writer&)> begin);

  // Returns when the update is applied, and keeps it. Acknowledge must come before the next Send.
  void SendEarly(const std::string& what, const Model::Update& update, int64_t step);
  // Looks all rows up behind the kept updates.
  std::vector<float> LookUp();
  // Returns when the kept updates are acknowledged.
  void Acknowledge();

 private:
  // Makes a call that follows the kept updates, which are sent again if the server has lost them.
  template <typename T>
  T CallBehind(const std::string& what,
               const std::function<Handler<T>(const std::optional<v1::Receipt>&)>& make);

  v1::UpdateResponse Call(const std::string& what, const v1::UpdateRequest& request);

  // Makes one call for each group of shards, and returns whether the attempt can go on.
  bool CallAll(const std::string& what, const Model::Update& update, int64_t step,
               const v1::Transaction& transaction);

  World& world_;
  const int column_;
  const std::optional<int> replica_;
  v1::Writer writer_;
  std::vector<v1::UpdateRequest> kept_;
  std::optional<v1::Receipt> receipt_;  // Of the last of them.
};

}  // namespace embank::sim
