#include "src/shard/change.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "embank/stored/shard.pb.h"
#include "src/table/encoding.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank {
namespace {

absl::Status Malformed() {
  return absl::DataLossError("the record is malformed; restore the store from a backup");
}

// Removes `count` bytes from the front of `rest` and returns them.
absl::StatusOr<absl::string_view> Take(absl::string_view& rest, uint64_t count) {
  if (count > rest.size()) return Malformed();
  const absl::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

// The same for numbers.
template <typename T>
absl::Status TakeNumbers(absl::string_view& rest, uint64_t count, std::vector<T>& numbers) {
  if (count > rest.size() / sizeof(T)) return Malformed();
  numbers.resize(count);
  if (count > 0) std::memcpy(numbers.data(), rest.data(), count * sizeof(T));
  rest.remove_prefix(count * sizeof(T));
  return absl::OkStatus();
}

using Described = stored::ChangeHeader::Part;

void Describe(const Change::Part& part, Described& described) {
  described.set_table(part.table->number());
  described.set_action(static_cast<Described::Action>(part.action));
  described.set_learning_rate(part.learning_rate);
  described.set_divisor(part.divisor);
  described.set_skips_overflow(part.action == Change::Action::kStep && part.skips_overflow);
  if (part.columns) {
    described.set_first_column(part.columns->first);
    described.set_columns(part.columns->count);
  }
  described.set_stamp(part.stamp);
  described.set_kind(static_cast<uint32_t>(part.kind));
  if (part.before_step) described.set_before_step(*part.before_step);
  described.set_forgets(part.forgets);
  described.set_is_merge(part.is_merge);
  if (!part.source.empty()) described.set_source(part.source);
  described.set_ids(part.ids.size());
  described.set_has_counts(!part.counts.empty());
  described.set_terms(part.terms.size());
  described.set_floats(part.values.size());
  described.set_encoding(part.encoding);
}

// Decodes a part from its header and the front of `rest`. The caller fills in the table.
absl::StatusOr<Change::Part> TakePart(const Described& described, absl::string_view& rest) {
  if (!Described::Action_IsValid(described.action()) || described.kind() >= kRowKinds.size()) {
    return Malformed();
  }
  Change::Part part{.action = static_cast<Change::Action>(described.action()),
                    .learning_rate = described.learning_rate(),
                    .divisor = described.divisor(),
                    .skips_overflow = described.skips_overflow(),
                    .stamp = described.stamp(),
                    .kind = static_cast<RowKind>(described.kind()),
                    .forgets = described.forgets(),
                    .is_merge = described.is_merge(),
                    .source = described.source()};
  if (described.columns() > 0) part.columns = {described.first_column(), described.columns()};
  if (described.has_before_step()) part.before_step = described.before_step();
  RETURN_IF_ERROR(TakeNumbers(rest, described.ids(), part.ids));
  RETURN_IF_ERROR(TakeNumbers(rest, described.has_counts() ? described.ids() : 0, part.counts));
  RETURN_IF_ERROR(TakeNumbers(rest, described.terms(), part.terms));
  if (described.encoding() == v1::FLOAT32) {
    RETURN_IF_ERROR(TakeNumbers(rest, described.floats(), part.values));
    return part;
  }
  if (described.encoding() != v1::BFLOAT16 && described.encoding() != v1::FLOAT16)
    return Malformed();
  std::vector<uint16_t> narrow;
  RETURN_IF_ERROR(TakeNumbers(rest, described.floats(), narrow));
  part.encoding = static_cast<uint8_t>(described.encoding());
  part.values.resize(narrow.size());
  Widen(static_cast<v1::Encoding>(part.encoding), narrow, part.values);
  return part;
}

absl::StatusOr<stored::ChangeHeader> TakeHeader(absl::string_view& rest) {
  ASSIGN_OR_RETURN(const absl::string_view length, Take(rest, sizeof(uint32_t)));
  ASSIGN_OR_RETURN(const absl::string_view bytes, Take(rest, NumberAt<uint32_t>(length, 0)));
  stored::ChangeHeader header;
  if (!header.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return Malformed();
  return header;
}

bool IsSound(const Change::Part& part) {
  const size_t dim = part.table->dim();
  if (part.columns && part.columns->first + part.columns->count > dim) return false;
  if (part.terms.empty()) return part.values.size() == part.ids.size() * part.floats_per_id();
  const size_t vectors = part.values.size() / dim;
  return part.action == Change::Action::kStep &&
         std::ranges::all_of(part.terms, [&](const Change::Term& term) {
           return term.place < part.ids.size() && term.vector < vectors;
         });
}

}  // namespace

std::vector<int64_t> Change::stamps() const {
  std::vector<int64_t> all(parts.size());
  std::ranges::transform(parts, all.begin(), &Part::stamp);
  return all;
}

void Change::SetStamps(std::span<const int64_t> stamps) {
  for (size_t i = 0; i < std::min(stamps.size(), parts.size()); ++i) parts[i].stamp = stamps[i];
}

uint64_t Change::Digest() const {
  if (requests.size() != 1 || (transaction && transaction->messages != 1)) return 0;
  // A sum, because a retry by another route may list the ids and the bags in another order.
  uint64_t digest = 0;
  for (const Part& part : parts) {
    // Whether repeated ids are summed may change between two attempts.
    if (part.action != Action::kStep || !part.table->rule().sum_duplicates) return 0;
    const size_t dim = part.table->dim();
    for (size_t i = 0; i < part.ids.size(); ++i) {
      // Adding zero makes the two zeros the same.
      const float first = part.terms.empty() ? part.values[i * dim] + 0.0F : 0.0F;
      digest += MixId(static_cast<int64_t>(MixId(part.ids[i]) + std::bit_cast<uint32_t>(first)));
    }
  }
  return digest;
}

EncodedChange::EncodedChange(const Change& change,
                             absl::FunctionRef<bool(const Table&)> needs_definition,
                             const Decisions& decisions) {
  stored::ChangeHeader header;
  for (const Decisions::Commit& commit : decisions.commits) {
    stored::ChangeHeader::Commit& saved = *header.add_commits();
    saved.mutable_stamps()->Add(commit.stamps.begin(), commit.stamps.end());
    commit.request.Save(*saved.mutable_request());
    saved.set_message(commit.message);
  }
  if (decisions.refusal) decisions.refusal->Save(*header.mutable_refusal());
  for (const RequestId& request : change.requests) request.Save(*header.add_requests());
  if (const auto& transaction = change.transaction) {
    stored::ChangeHeader::Transaction& saved = *header.mutable_transaction();
    saved.set_attempt(transaction->attempt);
    saved.set_message(transaction->message);
    saved.set_messages(transaction->messages);
    saved.mutable_shards()->Assign(transaction->shards.begin(), transaction->shards.end());
  }
  if (change.step) header.set_step(*change.step);
  pieces_.emplace_back();
  for (const Change::Part& part : change.parts) {
    Described& described = *header.add_parts();
    Describe(part, described);
    if (needs_definition(*part.table)) described.set_definition(part.table->definition());
    absl::string_view values = AsBytes(part.values);
    if (const auto encoding = static_cast<v1::Encoding>(part.encoding); encoding != v1::FLOAT32)
      values = narrowed_.emplace_back(EncodeFloats(encoding, part.values));
    for (const absl::string_view array :
         {AsBytes(part.ids), AsBytes(part.counts), AsBytes(part.terms), values}) {
      if (!array.empty()) pieces_.push_back(array);
    }
  }
  AppendNumber<uint32_t>(header_, header.ByteSizeLong());
  header_ += header.SerializeAsString();
  pieces_.front() = header_;
}

absl::StatusOr<Decisions> DecodeDecisions(absl::string_view record) {
  ASSIGN_OR_RETURN(const stored::ChangeHeader header, TakeHeader(record));
  Decisions decisions;
  for (const stored::ChangeHeader::Commit& commit : header.commits())
    decisions.commits.push_back({RequestId::Of(commit.request()),
                                 commit.message(),
                                 {commit.stamps().begin(), commit.stamps().end()}});
  if (header.has_refusal()) {
    if (header.refusal().requests().empty()) return Malformed();
    decisions.refusal = TransactionId::Of(header.refusal());
  }
  return decisions;
}

absl::Status DecodeIds(absl::string_view record, std::map<uint32_t, std::vector<int64_t>>& ids) {
  ASSIGN_OR_RETURN(const stored::ChangeHeader header, TakeHeader(record));
  std::vector<int64_t> some;
  for (const Described& described : header.parts()) {
    RETURN_IF_ERROR(TakeNumbers(record, described.ids(), some));
    std::ranges::copy(some, std::back_inserter(ids[described.table()]));
    const size_t value_bytes =
        described.encoding() == v1::FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    RETURN_IF_ERROR(Take(record, (described.has_counts() ? some.size() * sizeof(uint32_t) : 0) +
                                     described.terms() * sizeof(Change::Term) +
                                     described.floats() * value_bytes)
                        .status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Change> DecodeChange(absl::string_view record, TableResolver resolve) {
  ASSIGN_OR_RETURN(const stored::ChangeHeader header, TakeHeader(record));
  Change change;
  for (const stored::Request& request : header.requests())
    change.requests.push_back(RequestId::Of(request));
  if (header.has_transaction()) {
    const stored::ChangeHeader::Transaction& saved = header.transaction();
    if (change.requests.empty() || saved.message() >= saved.messages()) return Malformed();
    change.transaction = {saved.attempt(),
                          saved.message(),
                          saved.messages(),
                          {saved.shards().begin(), saved.shards().end()}};
  }
  if (header.has_step()) change.step = header.step();
  for (const Described& described : header.parts()) {
    ASSIGN_OR_RETURN(Change::Part part, TakePart(described, record));
    ASSIGN_OR_RETURN(part.table, resolve(described.table(), described.definition()));
    if (!part.table) continue;
    if (!IsSound(part)) return Malformed();
    change.parts.push_back(std::move(part));
  }
  if (!record.empty()) return Malformed();
  return change;
}

}  // namespace embank
