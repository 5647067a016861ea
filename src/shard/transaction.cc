#include "src/shard/transaction.h"

#include "embank/stored/shard.pb.h"
#include "src/table/partition.h"

namespace embank {

RequestId RequestId::Of(const stored::Request& saved) { return {saved.writer(), saved.sequence()}; }

void RequestId::Save(stored::Request& saved) const {
  saved.set_writer(writer);
  saved.set_sequence(sequence);
}

TransactionId TransactionId::Of(const stored::TransactionId& saved) {
  TransactionId id{.attempt = saved.attempt()};
  for (const stored::Request& request : saved.requests())
    id.requests.push_back(RequestId::Of(request));
  return id;
}

void TransactionId::Save(stored::TransactionId& saved) const {
  saved.set_attempt(attempt);
  for (const RequestId& request : requests) request.Save(*saved.add_requests());
}

uint64_t TransactionId::digest() const {
  uint64_t hash = attempt;
  for (const RequestId& request : requests) {
    for (const uint64_t number : {request.writer, request.sequence})
      hash = MixId(static_cast<int64_t>(MixId(static_cast<int64_t>(hash)) ^ number));
  }
  return hash | 1;
}

void Votes::Add(const Votes& other) {
  applied |= other.applied;
  refused |= other.refused || (digest != 0 && other.digest != 0 && digest != other.digest);
  missing |= other.missing;
  forgotten |= other.forgotten;
  if (digest == 0) digest = other.digest;
}

}  // namespace embank
