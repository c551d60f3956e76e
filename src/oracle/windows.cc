#include "oracle/windows.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/error.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

// The positions within a plane that each window reads, one after the other.
struct WindowPositions {
  explicit WindowPositions(const Windows& windows) {
    const Shape output = windows.output_size();
    Shape partial;
    Shape next;
    for (int64_t window = 0; window < element_count(output); ++window) {
      const Shape at = unravel(window, output);
      partial = {0};
      for (size_t axis = 0; axis < at.size(); ++axis) {
        const Span& span = windows.spans[axis][at[axis]];
        next.clear();
        for (const int64_t outer : partial) {
          for (int64_t i = span.begin; i < span.end; i += span.step)
            next.push_back(outer * windows.input_size[axis] + i);
        }
        partial.swap(next);
      }
      all.insert(all.end(), partial.begin(), partial.end());
      starts.push_back(std::ssize(all));
    }
  }

  std::span<const int64_t> of(int64_t window) const {
    return {all.data() + starts[window], all.data() + starts[window + 1]};
  }

  Shape all;
  Shape starts = {0};
};

// The leading axes of `x`, whose last ones must be `plane`.
Shape planes_of(const Tensor& x, const Shape& plane) {
  const int64_t leading = x.rank() - std::ssize(plane);
  if (leading < 0 || slice(x.shape(), leading, x.rank()) != plane)
    throw InvalidCall("pooling: shape {} does not end in {}",
                      to_string(x.shape()), to_string(plane));
  return slice(x.shape(), 0, leading);
}

// Calls `visit(source plane, target plane, window, its positions)`.
template <typename T, typename Visit>
Tensor over_windows(const Windows& windows, const Tensor& x, const Shape& from,
                    const Shape& to, DType dtype, Visit visit) {
  const Shape planes = planes_of(x, from);
  const Tensor source = x.to(DType::kF64);
  Tensor result = Tensor::full(dtype, concatenate(planes, to), 0);
  const WindowPositions positions(windows);
  const int64_t count = element_count(windows.output_size());
  const int64_t from_size = element_count(from);
  const int64_t to_size = element_count(to);
  parallel_for(element_count(planes), grain_for(std::ssize(positions.all)),
               [&](int64_t plane, int64_t end) {
                 for (; plane < end; ++plane) {
                   for (int64_t i = 0; i < count; ++i) {
                     visit(source.data<double>() + plane * from_size,
                           result.data<T>() + plane * to_size, i,
                           positions.of(i));
                   }
                 }
               });
  return result;
}

int64_t size_of_span(const Span& span) {
  return std::max<int64_t>(span.end - span.begin + span.step - 1, 0) /
         span.step;
}

}  // namespace

Shape Windows::output_size() const {
  Shape size;
  for (const std::vector<Span>& axis : spans) size.push_back(std::ssize(axis));
  return size;
}

int64_t Windows::largest() const {
  int64_t most = 1;
  for (const std::vector<Span>& axis : spans) {
    int64_t longest = 1;
    for (const Span& span : axis)
      longest = std::max(longest, size_of_span(span));
    most *= longest;
  }
  return most;
}

Tensor Windows::sizes(bool counts_padding) const {
  Tensor result = Tensor::full(DType::kF64, output_size(), 1);
  for (int64_t i = 0; i < result.numel(); ++i) {
    const Shape at = unravel(i, result.shape());
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const Span& span = spans[axis][at[axis]];
      result.data<double>()[i] *= static_cast<double>(
          counts_padding ? span.padded_size : size_of_span(span));
    }
  }
  return result;
}

Tensor Windows::sums(const Tensor& x) const {
  return over_windows<double>(
      *this, x, input_size, output_size(), DType::kF64,
      [](const double* in, double* out, int64_t window, auto positions) {
        for (const int64_t position : positions) out[window] += in[position];
      });
}

Tensor Windows::spread(const Tensor& pooled) const {
  return over_windows<double>(
      *this, pooled, output_size(), input_size, DType::kF64,
      [](const double* in, double* out, int64_t window, auto positions) {
        for (const int64_t position : positions) out[position] += in[window];
      });
}

Tensor Windows::largest_positions(const Tensor& x) const {
  return over_windows<int64_t>(
      *this, x, input_size, output_size(), DType::kI64,
      [](const double* in, int64_t* out, int64_t window, auto positions) {
        if (positions.empty()) throw Unsupported("a window of padding alone");
        int64_t best = positions[0];
        for (const int64_t position : positions) {
          if (in[position] > in[best] || std::isnan(in[position]))
            best = position;
        }
        out[window] = best;
      });
}

Tensor add_along_rows(const Tensor& values, const Tensor& positions,
                      int64_t length) {
  const Tensor terms = values.to(DType::kF64);
  const Tensor places = positions.expand(values.shape()).to(DType::kI64);
  Tensor result = Tensor::full(DType::kF64, {values.dim(0), length}, 0);
  const int64_t columns = values.dim(1);
  parallel_for(
      values.dim(0), grain_for(columns), [&](int64_t row, int64_t end) {
        for (; row < end; ++row) {
          for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
            const int64_t place = places.data<int64_t>()[i];
            if (place < 0 || place >= length)
              throw InvalidCall("index {} is outside 0 to {}", place,
                                length - 1);
            result.data<double>()[row * length + place] +=
                terms.data<double>()[i];
          }
        }
      });
  return result;
}

}  // namespace optape
