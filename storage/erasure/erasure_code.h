// Reed-Solomon over GF(2^8) with a Cauchy matrix, so that any k of k + m pieces give the rest.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace embank {

// One encoded block. A *run* is one piece's share of it, and `runs` has all k + m, one after
// another. A *head* is the header or checksum that is written before a run.
struct Stripe {
  size_t run_bytes = 0;
  std::string runs;
  std::vector<std::string> heads;

  absl::string_view Run(int piece) const { return {&runs[piece * run_bytes], run_bytes}; }
  std::span<char> Run(int piece) { return {&runs[piece * run_bytes], run_bytes}; }
};

// Pieces 0 to k - 1 are the data itself. Thread-safe.
class ErasureCode {
 public:
  static constexpr int kMaxPieces = 256;

  // k >= 1, m >= 0 and k + m <= kMaxPieces.
  ErasureCode(int k, int m);

  // Cuts `bytes` into k runs of equal length, padded with zeros, and adds the m runs of parity.
  // The heads are left empty.
  Stripe Encode(std::string bytes) const;

  // Fills the data runs that are not among `known`, the indexes of exactly k runs. A run that is
  // damaged gives wrong data without notice, so check them first.
  void Decode(Stripe& stripe, std::span<const int> known) const;

  // Room for the stripe of that many bytes.
  size_t StripeBytes(size_t bytes) const { return (k_ + m_) * RunBytes(bytes); }
  size_t RunBytes(size_t bytes) const { return (bytes + k_ - 1) / k_; }

 private:
  int k_;
  int m_;
  std::vector<uint8_t> matrix_;  // (k + m) by k.
};

}  // namespace embank
