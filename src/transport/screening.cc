#include "src/transport/screening.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "absl/strings/str_format.h"

namespace embank {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

struct SizeCounter {
  int64_t messages = 0;
  int64_t values = 0;

  bool is_within_limits() const { return messages <= kMostNestedMessages && values <= kMostValues; }

  // False: it is malformed, or too large. No type of ours holds itself, so the depth is bounded.
  bool Count(const Descriptor& type, CodedInputStream& input) {
    while (const uint32_t tag = input.ReadTag()) {
      ++values;
      const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
      if (!is_within_limits() || wire_type == WireFormatLite::WIRETYPE_START_GROUP) return false;
      const bool valid =
          wire_type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED
              ? CountContents(type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag)), input)
              : WireFormatLite::SkipField(&input, tag);
      if (!valid) return false;
    }
    return input.ConsumedEntireMessage() && is_within_limits();
  }

  bool CountContents(const FieldDescriptor* field, CodedInputStream& input) {
    int bytes = 0;
    if (!input.ReadVarintSizeAsInt(&bytes)) return false;
    if (field == nullptr || field->message_type() == nullptr) {
      if (field != nullptr && field->is_packable() && field->type() != FieldDescriptor::TYPE_FLOAT)
        values += bytes;
      return input.Skip(bytes);
    }
    ++messages;
    const CodedInputStream::Limit outer = input.PushLimit(bytes);
    const bool valid = Count(*field->message_type(), input);
    input.PopLimit(outer);
    return valid;
  }
};

}  // namespace

absl::Status Screen(const Descriptor& type, CodedInputStream& input) {
  SizeCounter counter;
  if (counter.Count(type, input)) return absl::OkStatus();
  if (counter.is_within_limits()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the message does not parse as a %s; use one of Embank's clients, or its protos",
        type.name()));
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("the %s has more than %d nested messages or %d values; split the call",
                      type.name(), kMostNestedMessages, kMostValues));
}

}  // namespace embank
