#include "bench/native/contender.h"
#include "src/client/client.h"
#include "storage/base/status.h"

namespace embank::bench {
namespace {

class Embank final : public Contender {
 public:
  Embank(Client client, v1::TableInfo table, size_t bag)
      : client_(std::move(client)), table_(std::move(table)), bag_(bag) {}

  absl::Status Lookup(std::span<const int64_t> ids, std::span<float> rows) override {
    return client_.Lookup({{{.table = table_, .ids = ids, .rows = rows, .bags = BagsOf(ids)}}});
  }

  absl::Status Update(std::span<const int64_t> ids, std::span<const float> gradients) override {
    return client_.Update(
        {{{.table = table_, .ids = ids, .gradients = gradients, .bags = BagsOf(ids)}}});
  }

 private:
  std::optional<BagsView> BagsOf(std::span<const int64_t> ids) {
    if (bag_ == 1) return std::nullopt;
    const size_t count = ids.size() / bag_ + 1;
    while (offsets_.size() < count)
      offsets_.push_back(static_cast<int64_t>(offsets_.size() * bag_));
    return BagsView{std::span(offsets_).first(count), v1::Bags::SUM};
  }

  const Client client_;
  const v1::TableInfo table_;
  const size_t bag_;
  std::vector<int64_t> offsets_;
};

}  // namespace

ContenderOr NewEmbank(const Table& table, const std::string& address, size_t bag) {
  Client client = Client::Connect(address);
  ASSIGN_OR_RETURN(v1::TableInfo info, client.OpenTable(table.name()));
  return std::make_unique<Embank>(std::move(client), std::move(info), bag);
}

}  // namespace embank::bench
