#include "ops/quantised_matmul.h"

#include <memory>

#include "core/error.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "kernels/scratch.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// A weight that is rounded to 16 bits errs at random, by about 0.4 units of
// roundoff. So many units of S2 are six deviations of the sum.
constexpr double kRoundingUnits = 2.5;

// The start of one row of an operand.
struct DecodedRow {
  std::vector<double> codes;
  std::vector<double> values;
  std::vector<double> shifts;  // What a code of 0 would stand for.

  void read(const QuantisedMatrix& matrix, int64_t row, int64_t count) {
    codes.resize(count);
    matrix.read_codes(row, count, codes.data());
    values = codes;
    matrix.to_values(row, count, values.data());
  }
  void read_shifts(const QuantisedMatrix& matrix, int64_t row) {
    shifts.assign(values.size(), 0);
    if (matrix.has_shifts())
      matrix.to_values(row, std::ssize(shifts), shifts.data());
  }
};

// How far the sum really moves if these weights are dequantised in a 16-bit
// type. A group has few distinct values, so their errors need not cancel.
double dequantising_error(const QuantisedMatrix& matrix, int64_t row,
                          const DecodedRow& weights, const DecodedRow& other,
                          DType dtype) {
  std::vector<double> ones(weights.values.size(), 1);
  matrix.to_values(row, std::ssize(ones), ones.data());
  std::array<double, 3> moves = {};
  for (size_t i = 0; i < ones.size(); ++i) {
    const double shift = weights.shifts[i];
    const double scale = round_to(dtype, ones[i] - shift);
    const double scaled = weights.codes[i] * scale;
    // In one step; by a fused multiply and add; and by each of the two.
    const std::array ways = {weights.values[i], scaled + round_to(dtype, shift),
                             round_to(dtype, scaled) + round_to(dtype, shift)};
    for (size_t way = 0; way < ways.size(); ++way)
      moves.at(way) +=
          other.values[i] * (round_to(dtype, ways.at(way)) - weights.values[i]);
  }
  return std::max({std::abs(moves[0]), std::abs(moves[1]), std::abs(moves[2])});
}

// With mixed operands a kernel works in the wider float.
DType data_type(DType a, DType b) {
  if (!is_float(a)) return is_float(b) ? b : DType::kF32;
  return is_float(b) && size_of(b) > size_of(a) ? b : a;
}

Tensor squares_of(const Tensor& matrix, int64_t columns) {
  Tensor squares = Tensor::empty(DType::kF64, {matrix.dim(0), columns});
  squares.copy_from(matrix.narrow(1, 0, columns));
  for (double& x : std::span(squares.data<double>(), squares.numel())) x *= x;
  return squares;
}

// a @ b.T + addend for one pair of matrices, with the budget of each element.
class QuantisedProduct {
 public:
  // `addend` and `judged` have the result's shape, or are undefined.
  QuantisedProduct(const Evaluator& evaluator, QuantisedMatrix a,
                   QuantisedMatrix b, DType dtype, const MatmulOptions& options)
      : a_(std::move(a)),
        b_(std::move(b)),
        data_(data_type(a_.code_type(), b_.code_type())),
        precision_(evaluator, data_),
        accumulation_(evaluator, data_,
                      {.uses_matrix_unit = true,
                       .is_scaled = true,
                       .accumulates_fast = options.accumulates_fast}),
        addend_(options.addend),
        beta_(options.beta),
        sums_integers_(is_integral(a_.code_type()) &&
                       is_integral(b_.code_type())),
        dequantises_in_16_bits_(options.may_round_weights && is_float(data_) &&
                                size_of(data_) == 2) {
    if (dequantises_in_16_bits_)
      per_root_ = precision_.storage_unit * kRoundingUnits *
                  (a_.is_plain() || b_.is_plain() ? 1 : 1.5);
    if (is_narrow_float(dtype) &&
        (dequantises_in_16_bits_ || options.stores_product))
      stored_in_ = dtype;
    follow_activations(evaluator, dtype, options);
    multiply(evaluator.mode != Evaluator::Mode::kFast && per_root_ > 0);
  }

  static Estimate estimate(const std::shared_ptr<const QuantisedProduct>& self,
                           DType dtype) {
    Budget budget = Budget::by_element(
        self->accumulation_.relative_floor(self->a_.columns()),
        [self](int64_t position, double enough) {
          return self->budget(position, enough);
        });
    budget.floor = self->floor_;
    budget.alternatives = [self](int64_t position) {
      return self->alternatives(position);
    };
    return {self->value_, dtype, budget};
  }

 private:
  double addend_at(int64_t position) const {
    return addend_.defined() ? beta_ * addend_.at(position) : 0;
  }

  void follow_activations(const Evaluator& evaluator, DType dtype,
                          const MatmulOptions& options) {
    const DType own = a_.code_type();
    if (!a_.is_plain() || !is_float(own) || size_of(own) == 1) return;
    const bool is_declared = options.activation_rules.empty();
    std::function<double(int64_t, int64_t)> product_at;
    if (options.judged.defined())
      product_at = [&](int64_t row, int64_t column) {
        const int64_t position = row * b_.rows() + column;
        return options.judged.at(position) - addend_at(position);
      };
    const auto found = quantise_activations(
        a_.values(), b_,
        is_declared
            ? declared_activation_rules(evaluator.numerics, own, b_.code_type())
            : options.activation_rules,
        is_declared, product_at);
    if (!found) return;
    a_ = QuantisedMatrix(found->values, {});
    doubts_ = found->doubts;
    sums_integers_ = is_integral(b_.code_type());
    // A narrow result does not show whether the scales were stored in f16.
    if (is_narrow_float(dtype)) per_root_ += 0x1p-9;
  }

  void multiply(bool needs_floor) {
    const Shape shape = {a_.rows(), b_.rows()};
    const int64_t depth = a_.columns();
    value_ = Tensor::empty(DType::kF64, shape);
    if (needs_floor) floor_ = Tensor::empty(DType::kF64, shape);
    if (value_.numel() == 0) return;
    const bool cuts_a =
        !a_.is_plain() && (b_.is_plain() || a_.rows() > b_.rows());
    const QuantisedMatrix& cut = cuts_a ? a_ : b_;
    const Tensor whole = (cuts_a ? b_ : a_).values();
    // The first eighth of the terms gives a floor that clears most elements.
    const int64_t part = std::min(depth, std::max<int64_t>(64, depth / 8));
    const Tensor squares = needs_floor ? squares_of(whole, part) : Tensor();
    // A slab is used once, and stays in the cache, unless there are many rows
    // to multiply it by, which are packed anew for each slab.
    const int64_t slab =
        std::clamp<int64_t>((whole.dim(0) <= 32 ? 1 << 16 : 1 << 20) /
                                std::max<int64_t>(depth, 1) / 16 * 16,
                            16, 256);
    parallel_for(cut.rows(), slab, [&](int64_t begin, int64_t end) {
      // Fresh pages for each slab would cost more than decoding it.
      const Tensor values = cut.values(
          begin, end - begin,
          scratch<double>(Scratch::kDecodedRows, (end - begin) * depth));
      const auto into = [&](const Tensor& result, const Tensor& own,
                            const Tensor& other) {
        gemm(cuts_a ? own : other, (cuts_a ? other : own).move_axis(0, 1),
             result.narrow(cuts_a ? 0 : 1, begin, end - begin));
      };
      into(value_, values, whole);
      if (needs_floor) into(floor_, squares_of(values, part), squares);
    });
    parallel_for(value_.numel(), grain_for(8), [&](int64_t i, int64_t end) {
      for (; i < end && (needs_floor || addend_.defined()); ++i) {
        value_.data<double>()[i] += addend_at(i);
        if (!needs_floor) continue;
        double& floor = floor_.data<double>()[i];
        floor = std::isfinite(floor) ? per_root_ * std::sqrt(floor) : 0;
      }
    });
  }

  struct Terms {
    DecodedRow a;
    DecodedRow b;
    double absolute = 0;  // S1
    double root = 0;      // S2
  };

  Terms& terms_at(int64_t position, int64_t count) const {
    thread_local Terms terms;
    terms.a.read(a_, position / b_.rows(), count);
    terms.b.read(b_, position % b_.rows(), count);
    double absolute = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double term = terms.a.values[i] * terms.b.values[i];
      if (!std::isfinite(term)) continue;
      absolute += std::abs(term);
      squares += term * term;
    }
    terms.absolute = absolute;
    terms.root = std::min(std::sqrt(squares), absolute);
    return terms;
  }

  Sum sum_of(const Terms& terms, int64_t position) const {
    return {a_.columns(),
            Run::of(terms.a.values.data()),
            Run::of(terms.b.values.data()),
            1,
            addend_at(position),
            Run::of(terms.a.codes.data()),
            Run::of(terms.b.codes.data())};
  }

  // What quantising adds to the budget of a plain sum of these terms.
  double extra_error(Terms& terms, int64_t position) const {
    const int64_t row = position / b_.rows();
    const int64_t column = position % b_.rows();
    const int64_t depth = a_.columns();
    DecodedRow& a = terms.a;
    DecodedRow& b = terms.b;
    a.read_shifts(a_, row);
    b.read_shifts(b_, column);
    double shifted = 0;
    double error = per_root_ * terms.root;
    for (int64_t i = 0; i < depth; ++i) {
      shifted += std::abs(a.shifts[i]) *
                     (std::abs(b.values[i]) + std::abs(b.shifts[i])) +
                 std::abs(a.values[i] * b.shifts[i]);
      if (doubts_.defined())
        error +=
            doubts_.data<double>()[row * depth + i] * std::abs(b.values[i]);
    }
    // A kernel may sum the codes and the shifts of a group apart, and let the
    // two cancel afterwards. Sums of integers are exact.
    const int64_t group = std::min(a_.group(), b_.group());
    error +=
        2 * shifted *
        precision_.growth(std::max(sums_integers_ ? 1 : group, depth / group));
    if (dequantises_in_16_bits_ && !a_.is_plain())
      error += dequantising_error(a_, row, a, b, data_);
    if (dequantises_in_16_bits_ && !b_.is_plain())
      error += dequantising_error(b_, column, b, a, data_);
    if (stored_in_)
      error += stored_product_error(*stored_in_,
                                    value_.at(position) - addend_at(position));
    return error;
  }

  double budget(int64_t position, double enough) const {
    const int64_t depth = a_.columns();
    for (int64_t count = 256; count < depth && std::isfinite(enough);
         count *= 4) {
      const Terms& some = terms_at(position, count);
      const double least = accumulation_.absolute_floor(depth) * some.absolute +
                           per_root_ * some.root;
      if (least >= enough) return least;
    }
    Terms& terms = terms_at(position, depth);
    const double summed = accumulation_.budget(sum_of(terms, position), enough);
    if (summed < 0) return summed;
    const double least = summed + per_root_ * terms.root;
    return least >= enough ? least : summed + extra_error(terms, position);
  }

  Alternatives alternatives(int64_t position) const {
    Terms& terms = terms_at(position, a_.columns());
    return accumulation_.alternatives(
        sum_of(terms, position), value_.at(position),
        stored_in_.value_or(DType::kF64), extra_error(terms, position));
  }

  QuantisedMatrix a_;
  QuantisedMatrix b_;  // Transposed, so that its rows too run along the sum.
  DType data_;
  Precision precision_;
  Accumulation accumulation_;
  Tensor addend_;
  double beta_;
  bool sums_integers_;
  bool dequantises_in_16_bits_;
  double per_root_ = 0;  // What the budget gains for each unit of S2.
  std::optional<DType>
      stored_in_;  // The product's type before an addend joins it.
  Tensor doubts_;
  Tensor value_;
  Tensor floor_;
};

// Whether its values are small integers, whose sums are exact.
bool is_whole(const Tensor& operand, const Quantisation& how) {
  const DType dtype = how.format.value_or(operand.dtype());
  const Packing& packing = info(dtype).packing;
  return holds_codes(dtype) &&
         is_integral(is_packed(dtype) ? packing.code : dtype) &&
         packing.scale_count == 0 && !how.scale.defined() &&
         !how.offset.defined() && how.global_scale == 1 &&
         (!how.zero_point.defined() || is_integral(how.zero_point.dtype()));
}

// Operands of a batch may have grids of their own, or share one.
QuantisedMatrix matrix_at(const Tensor& operand, Quantisation how,
                          const Shape& batch, int64_t position,
                          const std::string& prefix) {
  const auto own = [&](const Tensor& x) {
    return x.rank() <= 2 ? x
                         : x.expand(concatenate(batch, {x.dim(-2), x.dim(-1)}))
                               .block(position, 2);
  };
  for (Tensor* grid : {&how.scale, &how.zero_point, &how.offset})
    *grid = own(*grid);
  return {own(operand), how, prefix};
}

}  // namespace

Estimate quantised_matmul(const Evaluator& evaluator, const Tensor& a,
                          const Tensor& b, DType dtype,
                          const MatmulOptions& options) {
  if (a.rank() == 0 || b.rank() == 0)
    throw InvalidCall("matmul: an operand has no axes");
  if (!is_float(dtype) &&
      !(is_whole(a, options.of_a) && is_whole(b, options.of_b) &&
        options.alpha == 1 && !options.addend.defined()))
    throw Unsupported("a scaled product that is stored as {}", name_of(dtype));
  Tensor left = a.rank() == 1 ? a.unsqueeze(0) : a;
  const Tensor right = b.rank() == 1 ? b.unsqueeze(0) : b.move_axis(-1, -2);
  Quantisation of_right = options.of_b.transposed();
  of_right.global_scale *= options.alpha;
  const int64_t depth = values_per_row(left, options.of_a.format);
  if (depth != values_per_row(right, of_right.format))
    throw InvalidCall(
        "matmul: a {} has rows of {} values, and b {} has columns of {}",
        to_string(a.shape()), depth, to_string(b.shape()),
        values_per_row(right, of_right.format));
  Shape batch =
      broadcast_shapes(slice(left.shape(), 0, -2), slice(right.shape(), 0, -2));
  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(left.dim(-2));
  if (b.rank() > 1) shape.push_back(right.dim(-2));
  if (right.rank() == 2 && left.rank() > 2 &&
      !options.of_a.changes(a.dtype())) {
    left =
        left.reshape({element_count(slice(left.shape(), 0, -1)), left.dim(-1)});
    batch.clear();
  }
  evaluator.count(2.0 * static_cast<double>(element_count(shape)) *
                  static_cast<double>(depth));
  const Shape matrices = {element_count(batch), left.dim(-2), right.dim(-2)};
  const bool adds = options.addend.defined() && options.beta != 0;
  const Tensor addends =
      adds ? options.addend.expand(shape).reshape(matrices) : Tensor();
  const bool is_judged = options.judged.defined() &&
                         options.judged.shape() == shape &&
                         is_float(options.judged.dtype());
  const Tensor judged = is_judged ? options.judged.reshape(matrices) : Tensor();
  std::vector<Estimate> parts;
  for (int64_t i = 0; i < matrices[0]; ++i) {
    const QuantisedMatrix x =
        matrix_at(left, options.of_a, batch, i, "matmul: a_");
    const QuantisedMatrix y =
        matrix_at(right, of_right, batch, i, "matmul: b_");
    if (i == 0 && evaluator.on_sizes) {
      OpSizes sizes{"matmul",
                    {x.rows(), depth, y.rows(), matrices[0]},
                    adds,
                    x.block_sizes()};
      std::ranges::copy(y.block_sizes(), std::back_inserter(sizes.blocks));
      evaluator.on_sizes(sizes);
    }
    MatmulOptions own = options;
    own.addend = adds ? addends.select(0, i) : Tensor();
    own.judged = is_judged ? judged.select(0, i) : Tensor();
    parts.push_back(QuantisedProduct::estimate(
        std::make_shared<const QuantisedProduct>(evaluator, x, y, dtype, own),
        dtype));
  }
  const Estimate product = parts.size() == 1 ? parts[0].reshape(shape)
                                             : end_to_end(parts, shape, dtype);
  return is_float(dtype)
             ? product
             : Estimate::exact(product.value.to(DType::kI64).to(dtype));
}

}  // namespace optape
