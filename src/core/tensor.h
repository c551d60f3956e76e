#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/dtype.h"
#include "core/shape.h"

namespace optape {

// A strided view of shared host memory. Copies are shallow, and const applies
// to the view rather than to its elements. Strides count elements. A
// "position" is an element's place in row-major order.
class Tensor {
 public:
  Tensor() = default;

  static Tensor empty(DType dtype, Shape shape);
  static Tensor full(DType dtype, Shape shape, double value);
  static Tensor scalar(double value);
  static Tensor integer_scalar(int64_t value);
  static Tensor from_integers(const Shape& values);
  // Views memory that the caller keeps alive.
  static Tensor borrow(DType dtype, Shape shape, Shape strides,
                       const void* data);

  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t dim(int64_t axis) const;
  int64_t numel() const { return element_count(shape_); }
  int64_t byte_count() const { return numel() * size_of(dtype_); }
  bool is_contiguous() const;

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }

  // Moves a borrowed view to other memory.
  void repoint(const void* data) {
    data_ = static_cast<std::byte*>(const_cast<void*>(data));
  }

  // Views.
  Tensor strided(Shape shape, Shape strides, int64_t offset = 0) const;
  Tensor permute(const Shape& axes) const;
  Tensor move_axis(int64_t from, int64_t to) const;
  Tensor narrow(int64_t axis, int64_t start, int64_t length) const;
  Tensor select(int64_t axis, int64_t index) const;
  Tensor unsqueeze(int64_t axis) const;
  Tensor expand(const Shape& shape) const;
  // The block of the last `block_rank` axes at `position` among the others.
  Tensor block(int64_t position, int64_t block_rank) const;
  // Complex elements as a last axis of two reals, and packed ones as a copy of
  // their values along the last axis. Other tensors are unchanged.
  Tensor as_real() const;
  // The bytes of a contiguous tensor, read as other elements.
  Tensor reinterpret(DType dtype, Shape shape) const;
  Tensor as_bytes() const { return reinterpret(DType::kU8, {byte_count()}); }

  // These copy only where a view will not do. The result is contiguous.
  Tensor to(DType dtype) const;
  Tensor contiguous() const { return to(dtype_); }
  Tensor reshape(Shape shape) const;

  Tensor clone() const;
  // Broadcasts and converts `source` into this view.
  void copy_from(const Tensor& source) const;

  int64_t offset_of(int64_t position) const;
  double at(int64_t position) const;
  int64_t integer_at(int64_t position) const;
  // Converts `count` elements from `position` on into `target`.
  void read(int64_t position, int64_t count, DType dtype, void* target) const;

 private:
  Tensor converted_copy(DType dtype) const;

  bool defined_ = false;
  DType dtype_ = DType::kF32;
  Shape shape_;
  Shape strides_;
  std::byte* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace optape
