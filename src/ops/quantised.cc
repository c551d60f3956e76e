#include "ops/quantised.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"
#include "core/packed.h"
#include "kernels/rows.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// The numbers of a grid for some rows, with one for each `width` of the first
// `count` columns.
void spread(const BlockGrid& grid, int64_t first_row, int64_t rows,
            int64_t count, int64_t width, double otherwise,
            std::vector<double>& numbers) {
  const int64_t runs = blocks_in(count, width);
  numbers.assign(rows * runs, otherwise);
  if (!grid.defined()) return;
  const Matrix values = Matrix::of(grid.values);
  const auto read = [&](int64_t row, int64_t run, int64_t stride, int64_t step,
                        int64_t size) {
    convert(values.dtype,
            values.at((first_row + row) / grid.block_rows,
                      run * width / grid.block_columns),
            stride, DType::kF64, &numbers[row * runs + run], step, size);
  };
  // Reading across a grid that lies in columns would miss the cache each time.
  if (grid.block_rows == 1 && rows > 1 &&
      values.row_stride < values.column_stride) {
    for (int64_t run = 0; run < runs; ++run)
      read(0, run, values.row_stride, runs, rows);
    return;
  }
  const bool is_one_to_one = grid.block_columns == width;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t run = 0; run < runs; run += is_one_to_one ? runs : 1)
      read(row, run, values.column_stride, 1, is_one_to_one ? runs : 1);
  }
}

}  // namespace

bool Quantisation::changes(DType dtype) const {
  return is_packed(dtype) || format || scale.defined() ||
         zero_point.defined() || offset.defined() || global_scale != 1;
}

Quantisation Quantisation::transposed() const {
  Quantisation other = *this;
  for (Tensor* grid : {&other.scale, &other.zero_point, &other.offset}) {
    if (grid->rank() > 1) *grid = grid->move_axis(-1, -2);
  }
  return other;
}

BlockGrid::BlockGrid(const std::string& name, const Tensor& given, int64_t rows,
                     int64_t columns, int64_t group_size) {
  if (!given.defined()) return;
  values = given.numel() == 1  ? given.reshape({1, 1})
           : given.rank() == 1 ? given.unsqueeze(1)
                               : given;
  const auto block = [&](int64_t axis, int64_t size) -> int64_t {
    const int64_t count = values.rank() == 2 ? values.dim(axis) : -1;
    const bool has_groups =
        group_size > 0 && count == blocks_in(size, group_size);
    if (count == 1) return has_groups && axis == 1 ? group_size : 0;
    if (count == size && (size > 0 || axis == 0 || !has_groups)) return 1;
    if (has_groups) return group_size;
    if (count > 0 && size >= count && size % count == 0) return size / count;
    throw InvalidCall(
        "{} {} is no grid of equal blocks over {} rows of {}; give group_size "
        "if the last is shorter",
        name, to_string(given.shape()), rows, columns);
  };
  sizes = {{block(0, rows), rows}, {block(1, columns), columns}};
  block_rows = sizes[0].size > 0 ? sizes[0].size : std::max<int64_t>(rows, 1);
  block_columns =
      sizes[1].size > 0 ? sizes[1].size : std::max<int64_t>(columns, 1);
}

std::vector<double> BlockGrid::along(int64_t row, int64_t count,
                                     double otherwise) const {
  std::vector<double> blocks;
  const int64_t width = defined() ? block_columns : std::max<int64_t>(count, 1);
  spread(*this, row, 1, count, width, otherwise, blocks);
  std::vector<double> numbers(count);
  for (int64_t first = 0; first < count; first += width)
    std::fill_n(&numbers[first], std::min(width, count - first),
                blocks[first / width]);
  return numbers;
}

Tensor in_format(const Tensor& stored, std::optional<DType> format) {
  if (!format) return stored;
  if (is_float(stored.dtype()) && size_of(stored.dtype()) > 1)
    throw InvalidCall("a tensor of {} holds no {} codes",
                      name_of(stored.dtype()), name_of(*format));
  const bool is_widened = is_integral(*format) && is_integral(stored.dtype()) &&
                          size_of(stored.dtype()) > size_of(*format);
  return is_widened ? stored : as_format(stored, *format);
}

int64_t values_per_row(const Tensor& stored, std::optional<DType> format) {
  if (is_float(stored.dtype()) && size_of(stored.dtype()) > 1)
    return stored.dim(-1);
  const Tensor row =
      in_format(Tensor::empty(stored.dtype(), {0, stored.dim(-1)}), format);
  return row.dim(1) * info(row.dtype()).packing.values;
}

QuantisedMatrix::QuantisedMatrix(const Tensor& stored, const Quantisation& how,
                                 const std::string& prefix)
    : stored_(in_format(stored, how.format)),
      per_element_(info(stored_.dtype()).packing.values),
      is_plain_(!how.changes(stored.dtype())),
      scale_(prefix + "scale", how.scale, rows(), columns(), how.group_size),
      zero_point_(prefix + "zero_point", how.zero_point, rows(), columns(),
                  how.group_size),
      offset_(prefix + "offset", how.offset, rows(), columns(), how.group_size),
      global_scale_(how.global_scale) {
  if (is_complex(stored_.dtype())) throw Unsupported("complex numbers");
  if (!is_plain_ && stored_.strides()[1] != 1) stored_ = stored_.contiguous();
}

DType QuantisedMatrix::code_type() const {
  const DType dtype = stored_.dtype();
  return is_packed(dtype) ? info(dtype).packing.code : dtype;
}

bool QuantisedMatrix::has_shifts() const {
  return zero_point_.defined() || offset_.defined() ||
         stored_.dtype() == DType::kGgmlQ4K;
}

int64_t QuantisedMatrix::group() const {
  const Packing& packing = info(stored_.dtype()).packing;
  int64_t size = packing.scale_count > 0 ? packing.group : columns();
  if (scale_.defined()) size = std::min(size, scale_.block_columns);
  return std::max<int64_t>(size, 1);
}

std::vector<BlockSize> QuantisedMatrix::block_sizes() const {
  std::vector<BlockSize> all;
  for (const BlockGrid* grid : {&scale_, &zero_point_, &offset_})
    std::ranges::copy(grid->sizes, std::back_inserter(all));
  return all;
}

void QuantisedMatrix::read_codes(int64_t row, int64_t count,
                                 double* codes) const {
  const Matrix stored = Matrix::of(stored_);
  if (per_element_ > 1)
    return unpack_codes(stored.dtype, stored.at(row, 0), count / per_element_,
                        codes);
  convert(stored.dtype, stored.at(row, 0), stored.column_stride, DType::kF64,
          codes, 1, count);
}

void QuantisedMatrix::to_values(int64_t first_row, int64_t rows, int64_t count,
                                double* codes) const {
  if (is_plain_ || count == 0) return;
  int64_t width = 0;
  for (const BlockGrid* grid : {&scale_, &zero_point_, &offset_}) {
    if (grid->defined() && grid->block_columns < count)
      width = std::gcd(width, grid->block_columns);
  }
  if (width == 0) width = count;
  thread_local std::array<std::vector<double>, 3> numbers;
  auto& [zeros, scales, offsets] = numbers;
  spread(zero_point_, first_row, rows, count, width, 0, zeros);
  spread(scale_, first_row, rows, count, width, 1, scales);
  spread(offset_, first_row, rows, count, width, 0, offsets);
  for (size_t i = 0; i < scales.size() && global_scale_ != 1; ++i) {
    scales[i] *= global_scale_;
    offsets[i] *= global_scale_;
  }
  const int64_t runs = blocks_in(count, width);
  for (int64_t i = 0; i < rows; ++i, codes += count) {
    apply_block_scales(stored_.dtype(),
                       Matrix::of(stored_).at(first_row + i, 0),
                       count / per_element_, codes);
    scale_groups({codes, static_cast<size_t>(count)}, width, &zeros[i * runs],
                 &scales[i * runs], &offsets[i * runs]);
  }
}

Tensor QuantisedMatrix::values(int64_t first_row, int64_t count,
                               double* room) const {
  if (is_plain_) return stored_.narrow(0, first_row, count);
  const int64_t width = columns();
  Tensor result = room != nullptr ? Tensor::borrow(DType::kF64, {count, width},
                                                   {width, 1}, room)
                                  : Tensor::empty(DType::kF64, {count, width});
  for (int64_t i = 0; i < count && width > 0; ++i)
    read_codes(first_row + i, width, result.data<double>() + i * width);
  to_values(first_row, count, width, result.data<double>());
  return result;
}

int64_t swizzled_size(int64_t rows, int64_t columns) {
  return blocks_in(rows, 128) * blocks_in(columns, 4) * 512;
}

Tensor unswizzled(const Tensor& scales, int64_t rows, int64_t columns) {
  if (scales.numel() != swizzled_size(rows, columns))
    throw InvalidCall(
        "swizzled scales for {} rows of {} blocks take {} elements, not {}",
        rows, columns, swizzled_size(rows, columns), scales.numel());
  const int64_t down = blocks_in(rows, 128);
  const int64_t across = blocks_in(columns, 4);
  return scales.reshape({down, across, 32, 4, 4})
      .permute({0, 3, 2, 1, 4})
      .reshape({128 * down, 4 * across})
      .narrow(0, 0, rows)
      .narrow(1, 0, columns);
}

Tensor by_rows(const Tensor& grid, const Shape& shape) {
  if (!grid.defined() || shape.empty() || shape.size() == 2 ||
      grid.numel() == 1)
    return grid;
  const Shape leading = slice(shape, 0, -1);
  if (grid.shape() == leading) return grid.reshape({grid.numel()});
  if (grid.rank() != std::ssize(shape)) return grid;
  return grid.expand(concatenate(leading, {grid.dim(-1)}))
      .reshape({element_count(leading), grid.dim(-1)});
}

Estimate dequantise(const Evaluator& evaluator, const Tensor& codes,
                    const Quantisation& how, DType dtype) {
  Shape shape = codes.rank() == 0 ? Shape{1} : codes.shape();
  Quantisation flat = how;
  for (Tensor* grid : {&flat.scale, &flat.zero_point, &flat.offset})
    *grid = by_rows(*grid, shape);
  const QuantisedMatrix matrix(
      codes.reshape({element_count(slice(shape, 0, -1)), shape.back()}), flat);
  if (evaluator.on_sizes)
    evaluator.on_sizes({"dequantize", {}, false, matrix.block_sizes()});
  const int64_t width = shape.back() = matrix.columns();
  const Tensor values = matrix.values().to(DType::kF64);
  // The scale and the scaled code may each be stored in the result's type.
  const Precision precision(evaluator, dtype);
  const double unit = 4 * precision.unit + precision.storage_unit;
  const Budget budget = Budget::by_row(unit, width, [=](int64_t row) {
    std::vector<double> shifts(width);
    if (matrix.has_shifts()) matrix.to_values(row, width, shifts.data());
    return [=](int64_t column, double /*enough*/) {
      return unit * (std::abs(values.at(row * width + column)) +
                     2 * std::abs(shifts[column])) +
             precision.tiny;
    };
  });
  return {values.reshape(codes.rank() == 0 && width == 1 ? Shape() : shape),
          dtype, budget};
}

}  // namespace optape
