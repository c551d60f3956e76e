#include "ops/rotation.h"

#include <cmath>

#include "core/error.h"

namespace optape {
namespace {

// Calls `visit` with the places of each pair, and its angle at position 1.
template <typename Visit>
void for_each_pair(const Rotation& rotation, int64_t width,
                   const Visit& visit) {
  const int64_t pairs = (width - rotation.start) / 2;
  const double ratio =
      std::pow(rotation.theta, -1 / static_cast<double>(pairs));
  double frequency = 1 / rotation.scale;
  for (int64_t p = 0; p < pairs; ++p, frequency *= ratio) {
    const int64_t first =
        rotation.start + (rotation.is_interleaved ? 2 * p : p);
    visit(first, first + (rotation.is_interleaved ? 1 : pairs), frequency);
  }
}

}  // namespace

Tensor Rotation::apply(const Tensor& rows, int64_t first_position) const {
  const int64_t width = rows.dim(-1);
  const int64_t length = rows.dim(-2);
  if (start > width || (width - start) % 2 != 0 || !(theta > 0) || !(scale > 0))
    throw InvalidCall(
        "attention: {} elements cannot be rotated in pairs, with theta {} and "
        "scale {}",
        width - start, theta, scale);
  Tensor result = Tensor::empty(DType::kF64, rows.shape());
  result.copy_from(rows);
  for (int64_t n = 0; n < length; ++n) {
    for_each_pair(*this, width, [&](int64_t a, int64_t b, double frequency) {
      const double angle = frequency * static_cast<double>(first_position + n);
      const double cos = std::cos(angle);
      const double sin = std::sin(angle);
      for (int64_t at = n * width; at < result.numel(); at += length * width) {
        double* row = result.data<double>() + at;
        const double first = row[a];
        row[a] = first * cos - row[b] * sin;
        row[b] = row[b] * cos + first * sin;
      }
    });
  }
  return result;
}

double Rotation::product_error(std::span<const double> query,
                               int64_t query_position,
                               std::span<const double> key,
                               int64_t key_position) const {
  // An error of the frequency is the same for both rows, so only the distance
  // between them counts. Each angle is then rounded, and reduced in f32.
  const double turns =
      0x1p-19 * static_cast<double>(std::abs(query_position - key_position)) +
      0x1p-22 * static_cast<double>(std::abs(query_position) + key_position);
  double error = 0;
  for_each_pair(
      *this, std::ssize(key), [&](int64_t a, int64_t b, double frequency) {
        error += (0x1p-19 + frequency * turns) *
                 std::sqrt((query[a] * query[a] + query[b] * query[b]) *
                           (key[a] * key[a] + key[b] * key[b]));
      });
  return error;
}

}  // namespace optape
