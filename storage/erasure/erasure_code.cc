#include "storage/erasure/erasure_code.h"

#include <isa-l/erasure_code.h>

#include <algorithm>

namespace embank {
namespace {

constexpr size_t kTableBytesPerCoefficient = 32;

// Sets each of the `targets` to the sum of the `sources`, weighted by its row of `coefficients`.
void Combine(std::vector<uint8_t> coefficients, std::vector<char*> sources,
             std::vector<char*> targets, size_t bytes) {
  if (targets.empty() || bytes == 0) return;
  const auto k = static_cast<int>(sources.size());
  const auto rows = static_cast<int>(targets.size());
  std::vector<uint8_t> tables(kTableBytesPerCoefficient * coefficients.size());
  ec_init_tables(k, rows, coefficients.data(), tables.data());
  ec_encode_data(static_cast<int>(bytes), k, rows, tables.data(),
                 reinterpret_cast<uint8_t**>(sources.data()),
                 reinterpret_cast<uint8_t**>(targets.data()));
}

}  // namespace

ErasureCode::ErasureCode(int k, int m) : k_(k), m_(m), matrix_((k + m) * k) {
  gf_gen_cauchy1_matrix(matrix_.data(), k + m, k);
}

Stripe ErasureCode::Encode(std::string bytes) const {
  Stripe stripe{RunBytes(bytes.size()), std::move(bytes), std::vector<std::string>(k_ + m_)};
  stripe.runs.resize((k_ + m_) * stripe.run_bytes);
  std::vector<char*> data;
  std::vector<char*> parity;
  for (int piece = 0; piece < k_ + m_; ++piece) {
    (piece < k_ ? data : parity).push_back(stripe.Run(piece).data());
  }
  Combine({matrix_.end() - m_ * k_, matrix_.end()}, std::move(data), std::move(parity),
          stripe.run_bytes);
  return stripe;
}

void ErasureCode::Decode(Stripe& stripe, std::span<const int> known) const {
  if (std::ranges::max(known) < k_) return;
  std::vector<uint8_t> rows;
  std::vector<char*> sources;
  for (const int piece : known) {
    std::copy_n(&matrix_[piece * k_], k_, std::back_inserter(rows));
    sources.push_back(stripe.Run(piece).data());
  }
  std::vector<uint8_t> inverse(rows.size());
  gf_invert_matrix(rows.data(), inverse.data(), k_);  // Any k rows of this matrix have an inverse.

  std::vector<uint8_t> coefficients;
  std::vector<char*> targets;
  for (int piece = 0; piece < k_; ++piece) {
    if (std::ranges::count(known, piece) > 0) continue;
    std::copy_n(&inverse[piece * k_], k_, std::back_inserter(coefficients));
    targets.push_back(stripe.Run(piece).data());
  }
  Combine(std::move(coefficients), std::move(sources), std::move(targets), stripe.run_bytes);
}

}  // namespace embank
