#include "ops/indexing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "core/error.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// Gives a tensor `after` trailing axes of size 1.
Tensor followed_by(const Tensor& tensor, int64_t after) {
  return tensor.strided(concatenate(tensor.shape(), Shape(after, 1)),
                        concatenate(tensor.strides(), Shape(after, 0)));
}

// One coordinate tensor for each axis of `shape`; they broadcast together.
Tensor combine(const Shape& shape, const std::vector<Tensor>& coordinates) {
  Shape result_shape;
  for (const Tensor& coordinate : coordinates) {
    if (!is_integral(coordinate.dtype())) {
      throw InvalidCall("an index has dtype {}", name_of(coordinate.dtype()));
    }
    result_shape = broadcast_shapes(result_shape, coordinate.shape());
  }
  Tensor result = Tensor::full(DType::kI64, result_shape, 0);
  const int64_t total = result.numel();
  std::array<int64_t, 512> block;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Tensor coordinate = coordinates[axis].expand(result_shape);
    const int64_t size = shape[axis];
    for (int64_t start = 0; start < total; start += std::ssize(block)) {
      const int64_t count = std::min(std::ssize(block), total - start);
      coordinate.read(start, count, DType::kI64, block.data());
      int64_t* positions = result.data<int64_t>() + start;
      for (int64_t i = 0; i < count; ++i) {
        if (block[i] < -size || block[i] >= size) {
          throw InvalidCall("index {} is outside axis {} of shape {}", block[i],
                            axis, to_string(shape));
        }
        positions[i] =
            positions[i] * size + block[i] + (block[i] < 0 ? size : 0);
      }
    }
  }
  return result;
}

std::vector<Tensor> coordinates_of_mask(const Tensor& mask) {
  std::vector<Shape> lists(mask.rank());
  const Tensor flags = mask.to(DType::kBool);
  for (int64_t i = 0, count = mask.numel(); i < count; ++i) {
    if (flags.data<uint8_t>()[i] == 0) continue;
    const Shape index = unravel(i, mask.shape());
    for (size_t axis = 0; axis < index.size(); ++axis) {
      lists[axis].push_back(index[axis]);
    }
  }
  std::vector<Tensor> coordinates;
  coordinates.reserve(lists.size());
  for (const Shape& list : lists) {
    coordinates.push_back(Tensor::from_integers(list));
  }
  return coordinates;
}

// One entry for each axis, with masks spelled out.
std::vector<Tensor> index_by_axis(const Shape& shape,
                                  const std::vector<Tensor>& indices) {
  std::vector<Tensor> result;
  for (const Tensor& index : indices) {
    const bool is_mask = index.defined() && (index.dtype() == DType::kBool ||
                                             index.dtype() == DType::kU8);
    if (!is_mask) {
      result.push_back(index);
      continue;
    }
    if (index.rank() == 0) throw Unsupported("a mask of rank 0");
    for (Tensor& coordinate : coordinates_of_mask(index)) {
      result.push_back(std::move(coordinate));
    }
  }
  if (result.size() > shape.size()) {
    throw InvalidCall("{} indices are too many for shape {}", result.size(),
                      to_string(shape));
  }
  result.resize(shape.size());
  return result;
}

}  // namespace

Tensor counting(int64_t count, int64_t start, int64_t step) {
  Tensor result = Tensor::empty(DType::kI64, {count});
  for (int64_t i = 0; i < count; ++i) {
    result.data<uint64_t>()[i] = start + static_cast<uint64_t>(i) * step;
  }
  return result;
}

Tensor positions_of(const Shape& shape, const std::vector<Tensor>& indices) {
  std::vector<Tensor> coordinates = index_by_axis(shape, indices);
  Shape indexed;
  int64_t index_rank = 0;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!coordinates[axis].defined()) continue;
    indexed.push_back(axis);
    index_rank = std::max(index_rank, coordinates[axis].rank());
  }
  // The indexed axes stay in place if they are neighbours, else they go first.
  const int64_t slices = std::ssize(shape) - std::ssize(indexed);
  const bool together = !indexed.empty() &&
                        indexed.back() - indexed.front() < std::ssize(indexed);
  const int64_t slices_before = together ? indexed.front() : 0;
  int64_t seen = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Tensor& coordinate = coordinates[axis];
    if (coordinate.defined()) {
      coordinate = followed_by(coordinate, slices - slices_before);
    } else {
      const int64_t between = seen < slices_before ? index_rank : 0;
      ++seen;
      // An empty tensor may have an axis that is far too long to count along.
      const Tensor all = element_count(shape) == 0
                             ? Tensor::integer_scalar(0).expand({shape[axis]})
                             : counting(shape[axis]);
      coordinate = followed_by(all, slices - seen + between);
    }
  }
  return combine(shape, coordinates);
}

Tensor positions_of_slices(const Shape& shape, int64_t axis,
                           const Tensor& index) {
  std::vector<Tensor> indices(normalize_axis(axis, std::ssize(shape)));
  indices.push_back(index.to(DType::kI64));
  return positions_of(shape.empty() ? Shape{1} : shape, indices);
}

Tensor positions_along(const Shape& shape, int64_t axis, const Tensor& index) {
  if (index.numel() == 0) return index.to(DType::kI64);
  const int64_t rank = std::max<int64_t>(std::ssize(shape), 1);
  if (std::max<int64_t>(index.rank(), 1) != rank) {
    throw InvalidCall("an index of shape {} does not fit shape {}",
                      to_string(index.shape()), to_string(shape));
  }
  std::vector<Tensor> coordinates;
  for (int64_t i = 0; i < rank; ++i) {
    coordinates.push_back(
        i == normalize_axis(axis, rank)
            ? index
            : followed_by(counting(index.dim(i)), rank - 1 - i));
  }
  return combine(shape.empty() ? Shape{1} : shape, coordinates);
}

Tensor take(const Tensor& source, const Tensor& positions) {
  const Tensor flat = source.contiguous();
  Tensor result = Tensor::empty(source.dtype(), positions.shape());
  const int64_t size = size_of(source.dtype());
  const auto* from = positions.data<int64_t>();
  for (int64_t i = 0, count = result.numel(); i < count; ++i) {
    std::memcpy(result.data() + i * size, flat.data() + from[i] * size, size);
  }
  return result;
}

Tensor put(const Tensor& target, const Tensor& positions, const Tensor& values,
           const Tensor& chosen) {
  Tensor result = target.clone();
  const Tensor source = values.expand(positions.shape()).to(target.dtype());
  const int64_t size = size_of(target.dtype());
  const auto write_where = [&](const auto& condition) {
    for (int64_t i = 0, count = source.numel(); i < count; ++i) {
      const int64_t offset = positions.data<int64_t>()[i] * size;
      const std::byte* value = source.data() + i * size;
      if (condition(offset, value)) {
        std::memcpy(result.data() + offset, value, size);
      }
    }
  };
  write_where([](int64_t, const std::byte*) { return true; });
  if (chosen.defined() && chosen.shape() == target.shape() &&
      chosen.dtype() == target.dtype()) {
    write_where([&, kept = chosen.contiguous()](int64_t offset,
                                                const std::byte* value) {
      return std::memcmp(kept.data() + offset, value, size) == 0;
    });
  }
  return result;
}

Estimate add_at(const Evaluator& evaluator, const Tensor& target,
                const Tensor& positions, const Tensor& values, double scale) {
  const DType dtype = target.dtype();
  const auto* to = positions.data<int64_t>();
  const int64_t count = positions.numel();
  const DType wide = is_integral(dtype) ? DType::kI64 : DType::kF64;
  const Tensor sums = target.to(wide).clone();
  const Tensor terms = values.expand(positions.shape()).to(wide);
  if (is_integral(dtype)) {
    for (int64_t i = 0; i < count; ++i) {
      sums.data<uint64_t>()[to[i]] +=
          terms.data<uint64_t>()[i] * static_cast<int64_t>(scale);
    }
    return Estimate::exact(sums.to(dtype));
  }
  const Tensor absolute = Tensor::full(wide, target.shape(), 0);
  const Tensor counts = absolute.clone();
  for (int64_t i = 0; i < count; ++i) {
    const double term = scale * terms.data<double>()[i];
    sums.data<double>()[to[i]] += term;
    if (std::isfinite(term)) absolute.data<double>()[to[i]] += std::abs(term);
    counts.data<double>()[to[i]] += 1;
  }
  // Each term is added to the stored element, atomically on a device, so every
  // step rounds in the tensor's own type. Scaling a term rounds twice more.
  const Precision precision(evaluator, dtype);
  const double unit = precision.unit + precision.storage_unit;
  const double tiny = precision.tiny + precision.storage_tiny;
  const auto size_at = [=](int64_t position) {
    const double own = std::abs(target.at(position));
    return absolute.data<double>()[position] + (std::isfinite(own) ? own : 0);
  };
  const auto rounding = [=](int64_t position) {
    const double n = counts.data<double>()[position];
    if (n == 0) return 0.0;
    return ((n - 1) * unit + precision.unit) * size_at(position) +
           (scale == 1 ? 0 : 2 * unit * absolute.data<double>()[position]) +
           n * tiny;
  };
  Budget budget = Budget::by_element(0, [=](int64_t position, double) {
    return size_at(position) > info(dtype).max ? Budget::kUndecided
                                               : rounding(position);
  });
  budget.alternatives = [=](int64_t position) {
    const double sum = sums.at(position);
    const double size = size_at(position);
    // An infinite sum does not tell how its finite terms divide by sign.
    const bool is_finite = std::isfinite(sum);
    return overflow_alternatives({sum, rounding(position)},
                                 is_finite ? (size + sum) / 2 : size,
                                 is_finite ? (size - sum) / 2 : size,
                                 info(dtype).max - rounding(position));
  };
  return {sums, dtype, budget};
}

Tensor concatenate_tensors(const std::vector<Tensor>& parts, int64_t axis,
                           DType dtype) {
  if (parts.empty() || parts[0].rank() == 0) {
    throw InvalidCall("cat: there is no axis to join along");
  }
  axis = normalize_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.dim(axis);
  Tensor result = Tensor::empty(dtype, shape);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    const Tensor place = result.narrow(axis, start, part.dim(axis));
    if (place.shape() != part.shape()) {
      throw InvalidCall("cat: shapes {} and {} differ off axis {}",
                        to_string(parts[0].shape()), to_string(part.shape()),
                        axis);
    }
    place.copy_from(part);
    start += part.dim(axis);
  }
  return result;
}

}  // namespace optape
