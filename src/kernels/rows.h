#pragma once

#include <cstdint>
#include <span>

// Vectorised loops over rows of float64, for the oracle and the cpu engine
// alike.

namespace optape {

double sum_of_row(std::span<const double> row);
double sum_of_squares(std::span<const double> row, double center);
// It passes over NaN, and is -inf for an empty row.
double largest_of(std::span<const double> row);
// Of the finite elements; 0 if there are none.
double largest_magnitude(std::span<const double> row);

// result = (row - center) * scale * weights + biases
void normalize_row(std::span<const double> row, double center, double scale,
                   const double* weights, const double* biases, double* result);

// Replaces each x by exp(x - shift), and returns their sum.
double exponentiate(std::span<double> values, double shift);

// Each run of `group` numbers becomes (x - zero) * scale + offset, with the
// next of each of those. The last run may be shorter.
void scale_groups(std::span<double> row, size_t group, const double* zeros,
                  const double* scales, const double* offsets);

enum class Activation : uint8_t {
  kExp,
  kTanh,
  kSigmoid,
  kSilu,
  kGelu,
  kGeluTanh
};

void activate(Activation activation, std::span<const double> row,
              double* result);

}  // namespace optape
