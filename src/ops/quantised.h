#pragma once

#include "kernels/matrix.h"
#include "ops/estimate.h"

// The numbers that stored codes stand for. They are exact, so a quantised
// kernel has a right answer as any other has.

namespace optape {

// A value is ((code - zero_point) * scale + offset) * global_scale.
struct Quantisation {
  // The type to read the stored bytes as, if not their own.
  std::optional<DType> format = std::nullopt;
  // Each is undefined, one number, a vector with one for each row, or a matrix
  // with one for each block.
  Tensor scale = {};
  Tensor zero_point = {};
  Tensor offset = {};
  int64_t group_size = 0;  // Of blocks that do not divide their axis.
  double global_scale = 1;

  // Whether a tensor of this type is anything but its own numbers.
  bool changes(DType dtype) const;
  // For the transposed matrix. A vector is then one for each column.
  Quantisation transposed() const;
};

// One number for each block of a matrix.
struct BlockGrid {
  BlockGrid() = default;
  // Throws InvalidCall, which calls the tensor `name`, unless it fits.
  BlockGrid(const std::string& name, const Tensor& given, int64_t rows,
            int64_t columns, int64_t group_size);

  bool defined() const { return values.defined(); }
  // The position within `values` of an element's block.
  int64_t block_of(int64_t row, int64_t column) const {
    return row / block_rows * values.shape()[1] + column / block_columns;
  }
  // The number for each of the first `count` elements of a row.
  std::vector<double> along(int64_t row, int64_t count, double otherwise) const;

  Tensor values;
  int64_t block_rows = 1;
  int64_t block_columns = 1;
  std::vector<BlockSize> sizes;
};

// A matrix whose rows are decoded on demand. Codes are packed along its rows.
class QuantisedMatrix {
 public:
  // Errors call its scale `prefix` + "scale". Throws InvalidCall.
  QuantisedMatrix(const Tensor& stored, const Quantisation& how,
                  const std::string& prefix = "");

  int64_t rows() const { return stored_.shape()[0]; }
  int64_t columns() const { return stored_.shape()[1] * per_element_; }
  DType code_type() const;
  bool is_plain() const { return is_plain_; }
  // Whether a code of 0 may stand for another value than 0.
  bool has_shifts() const;
  // How many neighbours in a row share a scale.
  int64_t group() const;
  std::vector<BlockSize> block_sizes() const;

  // These take the first `count` of a row, which is a multiple of 256 or all.
  void read_codes(int64_t row, int64_t count, double* codes) const;
  void to_values(int64_t row, int64_t count, double* codes) const {
    to_values(row, 1, count, codes);
  }

  // Unless it is plain, they are in f64, and lie in `room` if that is given.
  Tensor values(int64_t first_row, int64_t count, double* room = nullptr) const;
  Tensor values() const { return values(0, rows()); }

 private:
  void to_values(int64_t first_row, int64_t rows, int64_t count,
                 double* codes) const;

  Tensor stored_;
  int64_t per_element_;
  bool is_plain_;
  BlockGrid scale_;
  BlockGrid zero_point_;
  BlockGrid offset_;
  double global_scale_;
};

// The stored tensor in its format. Integers that are wider than their codes, as
// int4 in int32, are left as they are.
Tensor in_format(const Tensor& stored, std::optional<DType> format);

// How many values lie along the last axis. Floats of 16 bits or more are not
// yet in the format.
int64_t values_per_row(const Tensor& stored, std::optional<DType> format);

// NVIDIA's matrix units want block scales in tiles of 128 rows by 4 columns,
// with rows 32 apart side by side.
int64_t swizzled_size(int64_t rows, int64_t columns);
// Throws InvalidCall unless it has that many elements.
Tensor unswizzled(const Tensor& scales, int64_t rows, int64_t columns);

inline int64_t blocks_in(int64_t size, int64_t block) {
  return (size + block - 1) / block;
}

// The values of codes, with leading axes counted as rows.
Estimate dequantise(const Evaluator& evaluator, const Tensor& codes,
                    const Quantisation& how, DType dtype);

// A grid for a tensor of this shape, once its leading axes are made one.
Tensor by_rows(const Tensor& grid, const Shape& shape);

}  // namespace optape
