#include "src/transport/lane_frame.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <numeric>

#include "src/table/in_doubt.h"
#include "src/table/limits.h"
#include "src/transport/screening.h"
#include "src/transport/tokens.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::lane {
namespace {

constexpr uint64_t kSkippedBytesAtOnce = 16 * kKiB;

absl::Status Malformed(absl::string_view fault) {
  return absl::InvalidArgumentError(
      absl::StrCat("a frame of the direct lane ", fault, "; use one of Embank's clients, or gRPC"));
}

absl::string_view BytesOf(const Head& head) { return AsBytes(std::span(&head, 1)); }
std::span<char> RoomOf(Head& head) { return {reinterpret_cast<char*>(&head), sizeof(head)}; }

// `arrived` is empty, or says for each of `split.places` how many bytes have come in kRun frames.
absl::Status ReceiveRest(const Socket& socket, const Head& head, const SplitMessage& split,
                         std::span<const uint64_t> arrived, Timeouts timeouts) {
  std::string table;
  const std::span<const uint32_t> sizes = ResizeToNumbers<uint32_t>(table, head.arrays);
  std::string message(head.message_bytes, 0);
  RETURN_IF_ERROR(socket.Receive({{std::span(table), std::span(message)}}, timeouts));
  if (std::accumulate(sizes.begin(), sizes.end(), uint64_t{0}) != head.array_bytes)
    return Malformed("has arrays that do not add up");
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                               static_cast<int>(message.size()));
  RETURN_IF_ERROR(Screen(*split.message.GetDescriptor(), input));
  if (!split.message.ParseFromString(message)) return Malformed("has a message that is not one");
  const std::vector<std::string*> fields = split.arrays();
  if (fields.size() != sizes.size()) return Malformed("has too many arrays or too few");
  std::vector<std::span<char>> places(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    const bool placed = i < split.places.size() && !split.places[i].empty();
    places[i] = placed ? split.places[i] : ResizeToNumbers<char>(*fields[i], sizes[i]);
    if (i < arrived.size() && arrived[i] > 0) {
      if (arrived[i] != places[i].size()) return Malformed("has runs that do not add up");
      places[i] = {};
    }
    if (places[i].size() != sizes[i]) return Malformed("has an array of the wrong size");
  }
  return socket.Receive(places, timeouts);
}

absl::Status ReceiveError(const Socket& socket, const Head& head, absl::Status& error,
                          Timeouts timeouts) {
  if (head.body_bytes() != head.message_bytes) return Malformed("has both an error and arrays");
  std::string text(head.message_bytes, 0);
  RETURN_IF_ERROR(socket.Receive({{std::span(text)}}, timeouts));
  error = {static_cast<absl::StatusCode>(std::min(head.kind, kStillWorking)), text};
  if ((head.timeout_ms & kInDoubtFlag) != 0) error = MarkInDoubt(error);
  return absl::OkStatus();
}

}  // namespace

absl::Status SendSplitMessage(const Socket& socket, Head head, const SplitMessage& split,
                              Timeouts timeouts, absl::string_view token) {
  const std::vector<std::string*> fields = split.arrays();
  std::vector<std::string> arrays(fields.size());
  std::string front;
  head.array_bytes = 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    arrays[i].swap(*fields[i]);
    AppendNumber<uint32_t>(front, arrays[i].size());
    head.array_bytes += arrays[i].size();
  }
  head.arrays = arrays.size();
  front += split.message.SerializeAsString();
  head.message_bytes = front.size() - arrays.size() * sizeof(uint32_t);
  head.token_bytes = token.size();
  std::vector<absl::string_view> parts = {BytesOf(head), token, front};
  parts.insert(parts.end(), arrays.begin(), arrays.end());
  absl::Status sent = socket.Send(parts, timeouts);
  for (size_t i = 0; i < fields.size(); ++i) arrays[i].swap(*fields[i]);
  return sent;
}

absl::Status SendRun(const Socket& socket, size_t array, size_t offset, absl::string_view bytes,
                     Timeouts timeouts) {
  const Head head{.kind = kRun,
                  .timeout_ms = static_cast<uint32_t>(array),
                  .token_bytes = static_cast<uint32_t>(offset),
                  .array_bytes = static_cast<uint32_t>(bytes.size())};
  return socket.Send({{BytesOf(head), bytes}}, timeouts);
}

absl::Status SendError(const Socket& socket, const absl::Status& error, Timeouts timeouts) {
  const Head head{.kind = static_cast<uint32_t>(error.code()),
                  .timeout_ms = IsInDoubt(error) ? kInDoubtFlag : 0,
                  .message_bytes = static_cast<uint32_t>(error.message().size())};
  return socket.Send({{BytesOf(head), error.message()}}, timeouts);
}

absl::StatusOr<Head> ReceiveHead(const Socket& socket, Timeouts timeouts) {
  Head head;
  RETURN_IF_ERROR(socket.Receive({{RoomOf(head)}}, timeouts));
  return head;
}

absl::StatusOr<std::string> ReceiveToken(const Socket& socket, const Head& head,
                                         Timeouts timeouts) {
  if (head.token_bytes > kMostTokenBytes) return Malformed("has a token that is too long");
  std::string token(head.token_bytes, 0);
  RETURN_IF_ERROR(socket.Receive({{std::span(token)}}, timeouts));
  return token;
}

absl::Status ReceiveSplitMessage(const Socket& socket, const Head& head, const SplitMessage& split,
                                 Timeouts timeouts) {
  return ReceiveRest(socket, head, split, {}, timeouts);
}

absl::Status ReceiveAnswer(const Socket& socket, const SplitMessage& split, absl::Status& outcome,
                           Timeouts timeouts) {
  std::vector<uint64_t> arrived(split.places.size());
  ASSIGN_OR_RETURN(Head head, ReceiveHead(socket, timeouts));
  while (head.kind == kStillWorking || head.kind == kRun) {
    std::span<char> run;
    if (head.kind == kRun) {
      const uint64_t array = head.timeout_ms;
      const uint64_t offset = head.token_bytes;
      if (array >= arrived.size() || offset + head.array_bytes > split.places[array].size())
        return Malformed("has a run that is outside its array");
      run = split.places[array].subspan(offset, head.array_bytes);
      arrived[array] += run.size();
    }
    RETURN_IF_ERROR(socket.Receive({{run, RoomOf(head)}}, timeouts));
  }
  if (head.body_bytes() > 2 * kMaxMessageBytes) return Malformed("is larger than any answer");
  return head.kind == 0 ? ReceiveRest(socket, head, split, arrived, timeouts)
                        : ReceiveError(socket, head, outcome, timeouts);
}

absl::Status SkipBody(const Socket& socket, const Head& head, Timeouts timeouts) {
  std::string skipped;
  for (uint64_t left = head.body_bytes(); left > 0; left -= skipped.size()) {
    skipped.resize(std::min(left, kSkippedBytesAtOnce));
    RETURN_IF_ERROR(socket.Receive({{std::span(skipped)}}, timeouts));
  }
  return absl::OkStatus();
}

}  // namespace embank::lane
