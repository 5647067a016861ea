// Runs a contender for bench/contenders.py. Each line of the input is an order in JSON, and is
// answered by one line. The first says what to open; the others to time calls, or to read rows.

#include <atomic>
#include <chrono>
#include <fstream>
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/synchronization/mutex.h"
#include "bench/native/contender.h"
#include "embank/v1/table.pb.h"
#include "storage/base/status.h"

namespace embank::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

class Runner {
 public:
  Runner(Json setting, std::shared_ptr<const Table> table)
      : setting_(std::move(setting)), table_(std::move(table)), bag_(setting_.at("bag")) {
    std::ifstream file(setting_.at("ids").get<std::string>(), std::ios::binary);
    for (const size_t count : setting_.at("sizes")) {
      file.read(reinterpret_cast<char*>(batches_.emplace_back(count).data()),
                static_cast<std::streamsize>(count * sizeof(int64_t)));
      gradients_.resize(std::max(gradients_.size(), count / bag_ * table_->dim()));
    }
    for (size_t i = 0; i < gradients_.size(); ++i) gradients_[i] = Gradient(i % table_->dim());
  }

  // Each client is a contender of its own.
  absl::Status Open(size_t clients) {
    const std::string kind = setting_.at("kind");
    const std::string place = setting_.at("place");
    while (clients_.size() < clients) {
      ContenderOr opened = kind == "embank" ? NewEmbank(*table_, place, bag_)
                           : kind == "rocksdb"
                               ? NewPlainRocksDb(*table_, place, setting_.at("memory"))
                           : kind == "slab" ? NewBareSlab(*table_)
                                            : NewBareSocket(*table_);
      RETURN_IF_ERROR(opened.status());
      clients_.push_back(*std::move(opened));
      rows_.emplace_back(gradients_.size());
    }
    return absl::OkStatus();
  }

  // The seconds that each call took. The calls take the batches in turn, from the `first`.
  absl::StatusOr<Json> Time(const Json& order) {
    const size_t clients = order.at("clients");
    RETURN_IF_ERROR(Open(clients));
    next_ = order.at("first");
    const Clock::time_point end =
        Clock::now() + std::chrono::milliseconds(order.at("milliseconds"));
    std::vector<std::future<absl::StatusOr<std::vector<double>>>> running;
    running.reserve(clients);
    for (size_t i = 0; i < clients; ++i) {
      running.push_back(std::async(std::launch::async, [&, i] {
        return Call(*clients_[i], rows_[i], order.at("operation"), end);
      }));
    }
    Json seconds = Json::array();
    for (auto& client : running) {
      ASSIGN_OR_RETURN(const std::vector<double> some, client.get());
      for (const double one : some) seconds.push_back(one);
    }
    return seconds;
  }

  absl::StatusOr<Json> Read(size_t batch) {
    std::vector<float> rows(batches_.at(batch).size() / bag_ * table_->dim());
    RETURN_IF_ERROR(clients_.front()->Lookup(batches_[batch], rows));
    return Json(rows);
  }

 private:
  absl::StatusOr<std::vector<double>> Call(Contender& contender, std::vector<float>& rows,
                                           const std::string& operation, Clock::time_point end) {
    std::vector<double> seconds;
    for (Clock::time_point start; (start = Clock::now()) < end;) {
      const std::vector<int64_t>& ids = batches_[next_++ % batches_.size()];
      const size_t floats = ids.size() / bag_ * table_->dim();
      if (operation != "update") RETURN_IF_ERROR(contender.Lookup(ids, {rows.data(), floats}));
      if (operation != "lookup")
        RETURN_IF_ERROR(contender.Update(ids, {gradients_.data(), floats}));
      seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
    return seconds;
  }

  const Json setting_;
  const std::shared_ptr<const Table> table_;
  const size_t bag_;
  std::vector<std::vector<int64_t>> batches_;
  std::vector<float> gradients_;  // Enough for any batch, as is each client's room for rows.
  std::vector<std::vector<float>> rows_;
  std::atomic<size_t> next_ = 0;
  std::vector<std::unique_ptr<Contender>> clients_;
};

absl::Status Run() {
  std::string line;
  std::getline(std::cin, line);
  const Json setting = Json::parse(line);
  v1::TableDefinition definition;
  definition.set_name(setting.at("table").get<std::string>());
  definition.set_dim(setting.at("dim"));
  definition.set_vocabulary_size(setting.at("rows"));
  definition.mutable_optimizer()->set_learning_rate(setting.at("learning_rate"));
  definition.mutable_optimizer()->mutable_adagrad();
  ASSIGN_OR_RETURN(auto table, Table::Make(0, definition));
  Runner runner(setting, std::move(table));
  RETURN_IF_ERROR(runner.Open(1));
  for (std::cout << "null\n" << std::flush; std::getline(std::cin, line); std::cout.flush()) {
    const Json order = Json::parse(line);
    ASSIGN_OR_RETURN(const Json answer,
                     order.contains("read") ? runner.Read(order.at("read")) : runner.Time(order));
    std::cout << answer << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace embank::bench

int main() try {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const absl::Status status = embank::bench::Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
