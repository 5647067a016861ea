#include "src/formats/table_writer.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "src/formats/errors.h"
#include "src/formats/npy.h"
#include "src/formats/parallel.h"
#include "src/formats/safetensors.h"
#include "src/formats/word_vectors.h"
#include "src/table/quantization.h"
#include "storage/base/bytes.h"
#include "storage/base/status.h"

namespace embank::formats {
namespace {

void Quantize(std::span<const float> weights, size_t dim,
              std::map<std::string, std::string>& encoded) {
  const size_t rows = weights.size() / dim;
  const auto quantized = ResizeToNumbers<int8_t>(encoded[kParameters], weights.size());
  const auto scales = ResizeToNumbers<float>(encoded[kScales], rows);
  const auto zero_points = ResizeToNumbers<int8_t>(encoded[kZeroPoints], rows);
  for (size_t i = 0; i < rows; ++i) {
    const std::span<const float> row = weights.subspan(i * dim, dim);
    const AffineInt8 fit = AffineInt8::Fit(row);
    fit.Quantize(row, quantized.subspan(i * dim, dim));
    scales[i] = fit.scale;
    zero_points[i] = fit.zero_point;
  }
}

// Returns the index of the first weight that has become infinite, if there is one.
std::optional<size_t> Halve(DType dtype, std::span<const float> weights, std::string& bytes) {
  const std::span<uint16_t> bits = ResizeToNumbers<uint16_t>(bytes, weights.size());
  (dtype == DType::kFloat16 ? ToFloat16 : ToBfloat16)(weights, bits);
  const int infinity = dtype == DType::kFloat16 ? 0x7c00 : 0x7f80;
  const auto found =
      std::ranges::find(bits, infinity, [](uint16_t value) { return value & 0x7fff; });
  return found != bits.end() ? std::optional<size_t>(found - bits.begin()) : std::nullopt;
}

}  // namespace

TableWriter::TableWriter(ExportPlan plan, int64_t expected_rows, std::string strings)
    : plan_(std::move(plan)),
      expected_rows_(expected_rows),
      places_(plan_.columns.size()),
      strings_(std::move(strings)) {}

int64_t TableWriter::ExpectedInShard() const {
  return expected_rows_ / shards() + (std::ssize(closed_) < expected_rows_ % shards() ? 1 : 0);
}

absl::Status TableWriter::OpenShard() {
  const auto shard = static_cast<int>(closed_.size());
  if (shard == 0) RETURN_IF_ERROR(MakeLocalFolder(ParentOf(plan_.output.path)));
  const auto header = [&plan = plan_, strings = std::exchange(strings_, {})](int64_t rows) {
    switch (plan.output.format) {
      case Format::kNpy:
        return NpyHeader(plan.columns.front(), rows);
      case Format::kSafetensors:
        return SafetensorsHeader(plan.columns, rows, plan.metadata);
      case Format::kText:
        return WordVectorsHeader(rows, plan.dim);
      default:
        return std::string(strings);
    }
  };
  ASSIGN_OR_RETURN(shard_, PackedFile::Create(plan_.PathOfShard(shard), header, plan_.columns,
                                              ExpectedInShard()));
  return absl::OkStatus();
}

absl::Status TableWriter::CloseShard() {
  if (!shard_) RETURN_IF_ERROR(OpenShard());
  ASSIGN_OR_RETURN(closed_.emplace_back(), shard_->Finish(std::exchange(rows_in_shard_, 0)));
  for (size_t i = 0; i < places_.size(); ++i) {
    StoredRows& place = places_[i].emplace_back(shard_->Place(i));
    place.rows = plan_.columns[i].own_rows.value_or(place.rows);
  }
  shard_.reset();
  return absl::OkStatus();
}

absl::Status TableWriter::AppendEvicted(std::span<const int64_t> ids) {
  if (!shard_) RETURN_IF_ERROR(OpenShard());
  const size_t index = std::ranges::find(plan_.roles, kEvictedIds) - plan_.roles.begin();
  std::optional<int64_t>& count = plan_.columns.at(index).own_rows;
  count = count.value_or(0) + std::ssize(ids);
  return shard_->Append(index, AsBytes(ids));
}

absl::Status TableWriter::Append(const Rows& rows) {
  if (!rows.evicted_ids.empty()) RETURN_IF_ERROR(AppendEvicted(rows.evicted_ids));
  for (size_t done = 0; done < rows.ids.size();) {
    if (!shard_) RETURN_IF_ERROR(OpenShard());
    const bool is_last = std::ssize(closed_) == shards() - 1;
    const size_t left = rows.ids.size() - done;
    const size_t count =
        is_last ? left : std::min<size_t>(left, ExpectedInShard() - rows_in_shard_);
    RETURN_IF_ERROR(count > 0 ? AppendToShard(rows, done, count) : CloseShard());
    done += count;
  }
  return absl::OkStatus();
}

absl::Status TableWriter::AppendToShard(const Rows& rows, size_t first, size_t count) {
  const auto run_of = [&](auto values) {
    const size_t width = values.size() / rows.ids.size();
    return values.subspan(first * width, count * width);
  };
  rows_in_shard_ += static_cast<int64_t>(count);
  if (plan_.output.format == Format::kText) {
    return AppendText(run_of(rows.ids), run_of(rows.parameters), run_of(rows.tokens));
  }
  RETURN_IF_ERROR(Encode(run_of(rows.ids), run_of(rows.parameters)));
  for (size_t i = 0; i < plan_.roles.size(); ++i) {
    const std::string& role = plan_.roles[i];
    if (role == kEvictedIds) continue;
    RETURN_IF_ERROR(shard_->Append(i, encoded_.contains(role) ? encoded_.at(role)
                                      : role == kIds          ? AsBytes(run_of(rows.ids))
                                      : role == kParameters
                                          ? AsBytes(run_of(rows.parameters))
                                          : AsBytes(run_of(rows.slots.at(role)))));
  }
  return absl::OkStatus();
}

absl::Status TableWriter::AppendText(std::span<const int64_t> ids, std::span<const float> weights,
                                     std::span<const std::string> tokens) {
  const size_t dim = plan_.dim;
  lines_.resize(kMaxParts);
  RETURN_IF_ERROR(InParallel(ids.size(), dim, [&](size_t part, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      AppendWordVector(tokens.empty() ? absl::StrCat(ids[i]) : tokens[i],
                       weights.subspan(i * dim, dim), lines_[part]);
    }
    return absl::OkStatus();
  }));
  for (std::string& text : lines_) {
    RETURN_IF_ERROR(shard_->Append(0, text));
    text.clear();
  }
  return absl::OkStatus();
}

absl::Status TableWriter::Encode(std::span<const int64_t> ids, std::span<const float> weights) {
  const size_t dim = plan_.dim;
  const DType dtype =
      plan_.columns[std::ranges::find(plan_.roles, kParameters) - plan_.roles.begin()].dtype;
  if (dtype == DType::kInt8) {
    Quantize(weights, dim, encoded_);
  } else if (dtype != DType::kFloat32) {
    if (const std::optional<size_t> index = Halve(dtype, weights, encoded_[kParameters])) {
      return Unusable(
          plan_.output.path,
          absl::StrFormat("%s cannot hold the weight %g of id %d, column %d; use "
                          "--dtype float32",
                          NamesOf(dtype).name, weights[*index], ids[*index / dim], *index % dim));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TableWriter::Written> TableWriter::Finish() {
  while (std::ssize(closed_) < shards()) RETURN_IF_ERROR(CloseShard());
  return Written{std::move(closed_), std::move(places_)};
}

}  // namespace embank::formats
