#include "core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"
#include "core/memory.h"
#include "core/packed.h"

namespace optape {
namespace {

struct Loop {
  int64_t size;
  int64_t source_stride;
  int64_t target_stride;
};

// The loops of a copy, outermost first, with neighbours merged where both
// sides allow it.
std::vector<Loop> copy_loops(const Tensor& source, const Tensor& target) {
  std::vector<Loop> loops;
  for (size_t axis = 0; axis < target.shape().size(); ++axis) {
    const Loop loop{target.shape()[axis], source.strides()[axis],
                    target.strides()[axis]};
    if (loop.size == 1) continue;
    if (!loops.empty() &&
        loops.back().source_stride == loop.size * loop.source_stride &&
        loops.back().target_stride == loop.size * loop.target_stride) {
      loops.back() = {loops.back().size * loop.size, loop.source_stride,
                      loop.target_stride};
    } else {
      loops.push_back(loop);
    }
  }
  if (loops.empty()) loops.push_back({1, 1, 1});
  return loops;
}

}  // namespace

Tensor Tensor::empty(DType dtype, Shape shape) {
  std::shared_ptr<void> owner =
      allocate_elements(element_count(shape) * size_of(dtype));
  Shape strides = row_major_strides(shape);
  Tensor result =
      borrow(dtype, std::move(shape), std::move(strides), owner.get());
  result.owner_ = std::move(owner);
  return result;
}

Tensor Tensor::full(DType dtype, Shape shape, double value) {
  Tensor result = empty(dtype, std::move(shape));
  result.copy_from(scalar(value).to(dtype));
  return result;
}

Tensor Tensor::scalar(double value) {
  Tensor result = empty(DType::kF64, {});
  *result.data<double>() = value;
  return result;
}

Tensor Tensor::integer_scalar(int64_t value) {
  return from_integers({value}).reshape({});
}

Tensor Tensor::from_integers(const Shape& values) {
  Tensor result = empty(DType::kI64, {std::ssize(values)});
  std::ranges::copy(values, result.data<int64_t>());
  return result;
}

Tensor Tensor::borrow(DType dtype, Shape shape, Shape strides,
                      const void* data) {
  Tensor result;
  result.defined_ = true;
  result.dtype_ = dtype;
  result.shape_ = std::move(shape);
  result.strides_ = std::move(strides);
  result.repoint(data);
  return result;
}

int64_t Tensor::dim(int64_t axis) const {
  axis = normalize_axis(axis, rank());
  return shape_.empty() ? 1 : shape_[axis];
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= std::max<int64_t>(shape_[axis], 1);
  }
  return true;
}

Tensor Tensor::strided(Shape shape, Shape strides, int64_t offset) const {
  Tensor result = borrow(dtype_, std::move(shape), std::move(strides),
                         data_ + offset * size_of(dtype_));
  result.owner_ = owner_;
  return result;
}

Tensor Tensor::permute(const Shape& axes) const {
  Shape shape;
  Shape strides;
  for (const int64_t axis : axes) {
    shape.push_back(shape_.at(axis));
    strides.push_back(strides_.at(axis));
  }
  return strided(std::move(shape), std::move(strides));
}

Tensor Tensor::move_axis(int64_t from, int64_t to) const {
  from = normalize_axis(from, rank());
  to = normalize_axis(to, rank());
  if (from == to) return *this;
  Shape axes(shape_.size());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return permute(axes);
}

Tensor Tensor::narrow(int64_t axis, int64_t start, int64_t length) const {
  axis = normalize_axis(axis, rank());
  if (rank() == 0 || start < 0 || length < 0 || length > dim(axis) - start) {
    throw InvalidCall("{} elements from {} are outside axis {} of shape {}",
                      length, start, axis, to_string(shape_));
  }
  Shape shape = shape_;
  shape[axis] = length;
  return strided(std::move(shape), strides_, start * strides_[axis]);
}

Tensor Tensor::select(int64_t axis, int64_t index) const {
  Tensor result = narrow(axis, index, 1);
  axis = normalize_axis(axis, rank());
  result.shape_.erase(result.shape_.begin() + axis);
  result.strides_.erase(result.strides_.begin() + axis);
  return result;
}

Tensor Tensor::unsqueeze(int64_t axis) const {
  axis = normalize_axis(axis, rank() + 1);
  Tensor result = *this;
  result.shape_.insert(result.shape_.begin() + axis, 1);
  result.strides_.insert(result.strides_.begin() + axis, 0);
  return result;
}

Tensor Tensor::expand(const Shape& shape) const {
  if (shape == shape_) return *this;
  if (broadcast_shapes(shape, shape_) != shape) {
    throw InvalidCall("shape {} does not broadcast to {}", to_string(shape_),
                      to_string(shape));
  }
  Shape strides(shape.size(), 0);
  const size_t added = shape.size() - shape_.size();
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] != 1) strides[added + axis] = strides_[axis];
  }
  return strided(shape, std::move(strides));
}

Tensor Tensor::block(int64_t position, int64_t block_rank) const {
  const int64_t outer = rank() - block_rank;
  int64_t offset = 0;
  for (int64_t axis = outer; axis-- > 0;) {
    offset += position % shape_[axis] * strides_[axis];
    position /= shape_[axis];
  }
  return strided(slice(shape_, outer, rank()), slice(strides_, outer, rank()),
                 offset);
}

Tensor Tensor::as_real() const {
  if (is_packed(dtype_)) return unpacked(*this);
  if (!is_complex(dtype_)) return *this;
  Tensor result = *this;
  result.dtype_ = real_part(dtype_);
  for (int64_t& stride : result.strides_) stride *= 2;
  result.shape_.push_back(2);
  result.strides_.push_back(1);
  return result;
}

Tensor Tensor::reinterpret(DType dtype, Shape shape) const {
  if (element_count(shape) * size_of(dtype) != byte_count()) {
    throw InvalidCall("{} bytes cannot be read as {}{}", byte_count(),
                      name_of(dtype), to_string(shape));
  }
  Shape strides = row_major_strides(shape);
  Tensor result = contiguous().strided(std::move(shape), std::move(strides));
  result.dtype_ = dtype;
  return result;
}

Tensor Tensor::to(DType dtype) const {
  if (dtype != dtype_ || !is_contiguous()) return converted_copy(dtype);
  return strided(shape_, row_major_strides(shape_));
}

Tensor Tensor::reshape(Shape shape) const {
  if (element_count(shape) != numel()) {
    throw InvalidCall("shape {} cannot be read as {}", to_string(shape_),
                      to_string(shape));
  }
  Shape strides = row_major_strides(shape);
  return contiguous().strided(std::move(shape), std::move(strides));
}

Tensor Tensor::clone() const { return converted_copy(dtype_); }

Tensor Tensor::converted_copy(DType dtype) const {
  Tensor result = empty(dtype, shape_);
  result.copy_from(*this);
  return result;
}

void Tensor::copy_from(const Tensor& source) const {
  if (dtype_ != source.dtype_ && is_complex(dtype_) &&
      is_complex(source.dtype_)) {
    return as_real().copy_from(source.as_real());
  }
  std::vector<Loop> loops = copy_loops(source.expand(shape_), *this);
  if (numel() == 0) return;
  const Loop inner = loops.back();
  loops.pop_back();
  Shape counters(loops.size(), 0);
  int64_t from = 0;
  int64_t to = 0;
  for (int64_t runs = numel() / inner.size; runs > 0; --runs) {
    convert(source.dtype_, source.data_ + from * size_of(source.dtype_),
            inner.source_stride, dtype_, data_ + to * size_of(dtype_),
            inner.target_stride, inner.size);
    for (size_t level = loops.size(); level-- > 0;) {
      const Loop& loop = loops[level];
      from += loop.source_stride;
      to += loop.target_stride;
      if (++counters[level] < loop.size) break;
      counters[level] = 0;
      from -= loop.size * loop.source_stride;
      to -= loop.size * loop.target_stride;
    }
  }
}

int64_t Tensor::offset_of(int64_t position) const {
  int64_t offset = 0;
  for (size_t axis = shape_.size(); axis-- > 0 && position != 0;) {
    offset += position % shape_[axis] * strides_[axis];
    position /= shape_[axis];
  }
  return offset;
}

double Tensor::at(int64_t position) const {
  double value = 0;
  convert(dtype_, data_ + offset_of(position) * size_of(dtype_), 1, DType::kF64,
          &value, 1, 1);
  return value;
}

int64_t Tensor::integer_at(int64_t position) const {
  int64_t value = 0;
  read(position, 1, DType::kI64, &value);
  return value;
}

void Tensor::read(int64_t position, int64_t count, DType dtype,
                  void* target) const {
  // The longest stretch of trailing axes that one stride walks.
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] == 1) continue;
    if (run == 1) stride = strides_[axis];
    if (strides_[axis] != run * stride) break;
    run *= shape_[axis];
  }
  auto* next = static_cast<std::byte*>(target);
  while (count > 0) {
    const int64_t length = std::min(count, run - position % run);
    convert(dtype_, data_ + offset_of(position) * size_of(dtype_), stride,
            dtype, next, 1, length);
    next += length * size_of(dtype);
    position += length;
    count -= length;
  }
}

}  // namespace optape
