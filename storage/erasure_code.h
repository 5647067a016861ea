// Reed-Solomon over GF(2^8) with a Cauchy matrix, so that any k of k + m pieces give the rest.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace embank {

// Pieces 0 to k - 1 are the data itself. Thread-safe.
class ErasureCode {
 public:
  static constexpr int kMaxPieces = 256;

  // k >= 1, m >= 0 and k + m <= kMaxPieces.
  ErasureCode(int k, int m);

  // `pieces` points to k + m buffers of `bytes` each. Fills the last m from the first k.
  void Encode(std::span<char* const> pieces, size_t bytes) const;

  // Fills the data pieces that are not among `known`, the indexes of exactly k pieces. A piece that
  // is damaged gives wrong data without notice, so check them first.
  void Decode(std::span<char* const> pieces, size_t bytes, std::span<const int> known) const;

 private:
  int k_;
  int m_;
  std::vector<uint8_t> matrix_;  // (k + m) by k.
};

}  // namespace embank
