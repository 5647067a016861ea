// The two contenders that show what the machine can do.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "bench/native/contender.h"
#include "storage/base/bytes.h"

namespace embank::bench {
namespace {

class BareSlab final : public Contender {
 public:
  explicit BareSlab(const Table& table) : table_(table), floats_(table.floats_per_row()) {
    const int64_t rows = *table.vocabulary_size();
    slab_.reserve(rows * floats_ + kMiB);
    void* start = slab_.data();
    size_t bytes = slab_.capacity() * sizeof(float);
    if (std::align(2 * kMiB, 1, start, bytes) != nullptr) madvise(start, bytes, MADV_HUGEPAGE);
    slab_.resize(rows * floats_);
    places_.reserve(rows);
    for (int64_t id = 0; id < rows; ++id) {
      Initialize(table, id, {places_[id] = &slab_[id * floats_], floats_});
    }
  }

  absl::Status Lookup(std::span<const int64_t> ids, std::span<float> rows) override {
    const size_t dim = table_.dim();
    Visit(ids, dim, [&](size_t i, const float* row) { std::copy_n(row, dim, &rows[i * dim]); });
    return absl::OkStatus();
  }

  absl::Status Update(std::span<const int64_t> ids, std::span<const float> gradients) override {
    Stepper stepper(table_.rule(), table_.dim(), table_.rule().learning_rate);
    Visit(ids, floats_, [&](size_t i, float* row) {
      std::ranges::copy(stepper.Step(&gradients[i * table_.dim()], row), row);
    });
    return absl::OkStatus();
  }

 private:
  void Visit(std::span<const int64_t> ids, size_t floats, const auto& visit) const {
    constexpr size_t kAhead = 8;
    std::vector<float*> rows(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (i + kAhead < ids.size()) places_.prefetch(ids[i + kAhead]);
      rows[i] = places_.at(ids[i]);
    }
    for (size_t i = 0; i < ids.size(); ++i) {
      for (size_t at = 0; at < floats && i + kAhead < ids.size(); at += 16)
        __builtin_prefetch(rows[i + kAhead] + at);
      visit(i, rows[i]);
    }
  }

  const Table& table_;
  const size_t floats_;
  std::vector<float> slab_;
  absl::flat_hash_map<int64_t, float*> places_;
};

class BareSocket final : public Contender {
 public:
  BareSocket(int near, int far) : near_(near), server_(&BareSocket::Serve, far) {}
  ~BareSocket() override { close(near_); }

  absl::Status Lookup(std::span<const int64_t> ids, std::span<float> rows) override {
    return Exchange(AsBytes(ids), {}, rows);
  }

  absl::Status Update(std::span<const int64_t> ids, std::span<const float> gradients) override {
    float answer = 0;
    return Exchange(AsBytes(ids), AsBytes(gradients), {&answer, 1});
  }

 private:
  using Sizes = std::array<size_t, 2>;  // Of the request and of the answer.

  static bool Receive(int fd, void* to, size_t bytes) {
    return std::cmp_equal(recv(fd, to, bytes, MSG_WAITALL), bytes);
  }

  static void Serve(int fd) {
    std::vector<char> buffer(64 * kMiB);
    for (Sizes sizes; Receive(fd, &sizes, sizeof(sizes)) && Receive(fd, buffer.data(), sizes[0]);)
      send(fd, buffer.data(), sizes[1], 0);
    close(fd);
  }

  absl::Status Exchange(absl::string_view ids, absl::string_view more,
                        std::span<float> answer) const {
    Sizes sizes = {ids.size() + more.size(), answer.size_bytes()};
    std::array<iovec, 3> parts = {{{&sizes, sizeof(sizes)},
                                   {const_cast<char*>(ids.data()), ids.size()},
                                   {const_cast<char*>(more.data()), more.size()}}};
    const msghdr message = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const bool done = sendmsg(near_, &message, 0) > 0 && Receive(near_, answer.data(), sizes[1]);
    return done ? absl::OkStatus() : absl::ErrnoToStatus(errno, "the socket broke");
  }

  const int near_;
  const std::jthread server_;
};

}  // namespace

ContenderOr NewBareSlab(const Table& table) { return std::make_unique<BareSlab>(table); }

ContenderOr NewBareSocket(const Table& /*table*/) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int near = socket(AF_INET, SOCK_STREAM, 0);
  if (listener < 0 || near < 0 || bind(listener, any, size) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, any, &size) != 0 || connect(near, any, size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot connect on loopback");
  }
  const int far = accept(listener, nullptr, nullptr);
  close(listener);
  const int on = 1;
  for (const int fd : {near, far}) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return std::make_unique<BareSocket>(near, far);
}

}  // namespace embank::bench
