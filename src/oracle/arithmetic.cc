#include "oracle/arithmetic.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"

namespace optape {
namespace {

constexpr int64_t kBlock = 512;
using Block = std::array<double, kBlock>;

// Reads a tensor in row-major order, a block at a time, as f64.
class BlockReader {
 public:
  explicit BlockReader(const Tensor& tensor)
      : tensor_(tensor),
        is_ready_(tensor.defined() && tensor.dtype() == DType::kF64 &&
                  tensor.is_contiguous()),
        is_constant_(!tensor.defined() ||
                     std::ranges::all_of(tensor.strides(),
                                         [](int64_t s) { return s == 0; })) {
    if (is_constant_)
      block_.fill(tensor.defined() && tensor.numel() > 0 ? tensor.at(0) : 0);
  }

  const double* at(int64_t position, int64_t count) {
    if (is_constant_) return block_.data();
    if (is_ready_) return tensor_.data<double>() + position;
    tensor_.read(position, count, DType::kF64, block_.data());
    return block_.data();
  }

 private:
  const Tensor& tensor_;
  bool is_ready_;
  bool is_constant_;
  Block block_;
};

// A new f64 tensor, filled by `body(position, values, result)`.
template <typename Body>
Tensor transformed(const Tensor& x, const Body& body) {
  Tensor result = Tensor::empty(DType::kF64, x.shape());
  parallel_for(x.numel(), grain_for(1), [&](int64_t begin, int64_t end) {
    BlockReader reader(x);
    for (; begin < end; begin += kBlock) {
      const int64_t count = std::min(kBlock, end - begin);
      body(begin, std::span(reader.at(begin, count), count),
           result.data<double>() + begin);
    }
  });
  return result;
}

Tensor squared(const Tensor& x) {
  return transformed(x, [](int64_t, std::span<const double> values,
                           double* out) {
    std::ranges::transform(values, out, [](double one) { return one * one; });
  });
}

// Reduces one stretch of neighbouring axes: [outer, length, inner].
template <typename Row, typename Combine>
Tensor reduce_middle(const Tensor& x, int64_t outer, int64_t length,
                     int64_t inner, double start, Row row, Combine combine) {
  Tensor result = Tensor::empty(DType::kF64, {outer, inner});
  const int64_t strips = (inner + kBlock - 1) / kBlock;
  const int64_t grain = grain_for(length * std::min(inner, kBlock));
  parallel_for(outer * strips, grain, [&](int64_t task, int64_t end) {
    BlockReader reader(x);
    for (; task < end; ++task) {
      const int64_t column = task % strips * kBlock;
      const int64_t count = std::min(kBlock, inner - column);
      const int64_t first = task / strips * length * inner + column;
      double* totals = result.data<double>() + task / strips * inner + column;
      std::fill_n(totals, count, start);
      for (int64_t i = 0; inner == 1 && i < length; i += kBlock) {
        const int64_t part = std::min(kBlock, length - i);
        *totals =
            combine(*totals, row(std::span(reader.at(first + i, part), part)));
      }
      for (int64_t i = 0; inner > 1 && i < length; ++i) {
        const double* terms = reader.at(first + i * inner, count);
        for (int64_t j = 0; j < count; ++j)
          totals[j] = combine(totals[j], terms[j]);
      }
    }
  });
  return result;
}

template <typename Row, typename Combine>
Tensor reduce(Tensor x, const Shape& axes, double start, Row row,
              Combine combine) {
  std::vector<bool> is_reduced(std::max<int64_t>(x.rank(), 1));
  for (const int64_t axis : axes)
    is_reduced[normalize_axis(axis, x.rank())] = true;
  for (int64_t end = x.rank(); end > 0; --end) {
    if (!is_reduced[end - 1]) continue;
    int64_t begin = end - 1;
    while (begin > 0 && is_reduced[begin - 1]) --begin;
    Shape shape = x.shape();
    const int64_t outer = element_count(slice(shape, 0, begin));
    const int64_t length = element_count(slice(shape, begin, end));
    const int64_t inner = element_count(slice(shape, end, x.rank()));
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
    x = reduce_middle(x, outer, length, inner, start, row, combine)
            .reshape(shape);
    end = begin + 1;
  }
  return x;
}

// Equal terms round alike, so their errors add up instead of cancelling.
double share_of_equal_terms(const Tensor& x, int64_t stride = 1) {
  constexpr int64_t kSamples = 64;
  const int64_t pairs = x.numel() - stride;
  int64_t equal = 0;
  int64_t seen = 0;
  for (int64_t at = 0; at < pairs; at += (pairs / kSamples) | 1, ++seen)
    equal += x.at(at) != 0 && x.at(at) == x.at(at + stride) ? 1 : 0;
  return seen == 0 ? 0 : static_cast<double>(equal) / static_cast<double>(seen);
}

// Sums of small whole numbers, such as counts, are exact in any order.
bool holds_small_counts(const Tensor& x) {
  BlockReader reader(x);
  double total = 0;
  for (int64_t at = 0; at < x.numel(); at += kBlock) {
    const int64_t count = std::min(kBlock, x.numel() - at);
    for (const double term : std::span(reader.at(at, count), count)) {
      total += std::abs(term);
      if (!(total < 0x1p24) ||
          term != static_cast<double>(static_cast<int32_t>(term)))
        return false;
    }
  }
  return true;
}

// Beyond this length kernels split their sums, so the error grows no further.
double effective_length(int64_t count) {
  return static_cast<double>(std::min<int64_t>(count, 1 << 16));
}

double one_sided_roundings(Terms terms, double share_of_equal) {
  return 0.15 * effective_length(terms.count) * share_of_equal;
}

// Common ways to compute a function that lose digits where its result is small.
enum class Rewrite : uint8_t {
  kNone,
  kSubtractsOne,  // tanh(x) as 2 * sigmoid(2 * x) - 1, expm1(x) as exp(x) - 1.
  kScalesOperands,  // (x - m) * c as x * c - m * c, as in a softmax in base 2.
};

Rewrite rewrite_of(const Function& function) {
  if (&function == find_function("sub")) return Rewrite::kScalesOperands;
  for (const char* name : {"tanh", "expm1", "log1p", "erf"}) {
    if (&function == find_function(name)) return Rewrite::kSubtractsOne;
  }
  return Rewrite::kNone;
}

Arithmetic& owner_of(std::initializer_list<const Real*> operands) {
  for (const Real* operand : operands) {
    if (operand->math != nullptr) return *operand->math;
  }
  throw std::logic_error("a formula of constants alone has no arithmetic");
}

}  // namespace

int64_t count_along(const Shape& shape, const Shape& axes) {
  int64_t count = 1;
  for (const int64_t axis : axes) {
    if (!shape.empty()) count *= shape[normalize_axis(axis, std::ssize(shape))];
  }
  return count;
}

Shape axes_between(int64_t from, int64_t to) {
  Shape axes(std::max<int64_t>(to - from, 0));
  std::iota(axes.begin(), axes.end(), from);
  return axes;
}

void add_into(const Tensor& target, const Tensor& addend) {
  const Tensor expanded = addend.expand(target.shape());
  target.copy_from(transformed(
      target, [&](int64_t at, std::span<const double> own, double* result) {
        expanded.read(at, std::ssize(own), DType::kF64, result);
        for (size_t i = 0; i < own.size(); ++i) result[i] += own[i];
      }));
}

Tensor exact_product(const Tensor& a, const Tensor& b) {
  if (a.rank() < 2 || b.rank() < 2 || a.dim(-1) != b.dim(-2))
    throw InvalidCall("{} cannot be multiplied by {}", to_string(a.shape()),
                      to_string(b.shape()));
  const Shape batch =
      broadcast_shapes(slice(a.shape(), 0, -2), slice(b.shape(), 0, -2));
  const Shape shape = concatenate(batch, {a.dim(-2), b.dim(-1)});
  if (a.dim(-1) == 0 || element_count(shape) == 0)
    return Tensor::full(DType::kF64, shape, 0);
  Tensor result = Tensor::empty(DType::kF64, shape);
  gemm(a.expand(concatenate(batch, {a.dim(-2), a.dim(-1)})),
       b.expand(concatenate(batch, {b.dim(-2), b.dim(-1)})), result);
  return result;
}

Real Real::map(std::string_view name, const Real& y, const Real& z) const {
  Arithmetic& owner = owner_of({this, &y, &z});
  const Function& function = *find_function(name);
  const Real result = owner.apply(function, *this, y, z);
  if (function.is_test) return owner.choice(result.value.to(DType::kBool));
  const bool is_step = name == "floor" || name == "ceil" || name == "trunc" ||
                       name == "round" || name == "sign";
  return is_step ? owner.choice(result.value) : result;
}

Real Real::sum(const Shape& axes) const {
  return owner_of({this}).sum(*this, axes);
}

Real Real::mean(const Shape& axes) const {
  return sum(axes) / static_cast<double>(count_along(shape(), axes));
}

Real Real::largest(const Shape& axes) const {
  const auto larger = [](double a, double b) {
    return a > b || std::isnan(a) ? a : b;
  };
  const auto of_row = [&](std::span<const double> row) {
    // A sum of squares is NaN only where an element is.
    return std::isnan(sum_of_squares(row, 0)) ? NAN : largest_of(row);
  };
  return with(reduce(value, axes, -INFINITY, of_row, larger));
}

Real Real::stored() const { return owner_of({this}).stored(*this); }

Arithmetic::Arithmetic(GraphRun& run, DType storage)
    : run_(run),
      storage_(real_part(storage)),
      // A reference may compute in f64 what a kernel for f32 computes in f32.
      working_(Grid::of(storage_ == DType::kF64 && run.conditions.has_f64_output
                            ? DType::kF64
                            : DType::kF32)),
      unit_(std::ldexp(0.5, -working_.fraction_bits)) {
  // Only storing a result can overflow: the formulas are ours, not a kernel's.
  working_.max = INFINITY;
}

Real Arithmetic::constant(double number) {
  return rounded(of(Tensor::scalar(number)), working_);
}

Real Arithmetic::apply(const Function& function, const Real& x, const Real& y,
                       const Real& z) {
  Shape shape = x.shape();
  for (const Real* other : {&y, &z}) {
    if (other->defined()) shape = broadcast_shapes(shape, other->shape());
  }
  const Rewrite rewrite = run_.noise && run_.conditions.allows_rewrites
                              ? rewrite_of(function)
                              : Rewrite::kNone;
  const bool rounds =
      run_.noise && (function.roundings > 0 || function.extra != nullptr);
  const auto operand = [&](const Real& one) {
    if (!one.defined()) return Tensor();
    return (rounds && one.math == nullptr ? rounded(one, working_) : one)
        .value.expand(shape);
  };
  const std::array<Tensor, 3> inputs = {operand(x), operand(y), operand(z)};
  const Tensor result = Tensor::empty(DType::kF64, shape);
  run_.operations += static_cast<double>(result.numel());
  parallel_for(result.numel(), grain_for(2), [&](int64_t begin, int64_t end) {
    BlockReader first(inputs[0]);
    BlockReader second(inputs[1]);
    BlockReader third(inputs[2]);
    Block sizes;
    for (; begin < end; begin += kBlock) {
      const int64_t count = std::min(kBlock, end - begin);
      const double* a = first.at(begin, count);
      const double* b = second.at(begin, count);
      const std::span block(result.data<double>() + begin, count);
      function.loop(count, a, b, third.at(begin, count), block.data());
      if (!rounds) continue;
      if (function.roundings != 1) {
        for (int64_t i = 0; i < count; ++i)
          sizes[i] = function.roundings * std::abs(block[i]);
        for (int64_t i = 0; function.extra != nullptr && i < count; ++i)
          sizes[i] += function.extra(a[i], b[i], block[i]);
        // The function's budget is a bound, and so is many deviations wide.
        run_.noise->approximate(block, sizes.data(), unit_ / 8);
      }
      if (rewrite != Rewrite::kNone) {
        for (int64_t i = 0; i < count; ++i)
          sizes[i] = rewrite == Rewrite::kScalesOperands ? std::abs(b[i]) : 1;
        run_.noise->shake(block, sizes.data(), unit_ / 2);
      }
      run_.noise->round(block, working_, block.data());
    }
  });
  return of(result);
}

Real Arithmetic::rounded(const Real& x, Grid grid) {
  if (!run_.noise || !x.defined()) return of(x.value);
  std::atomic<bool> has_overflowed = false;
  const Tensor result = transformed(
      x.value, [&](int64_t, std::span<const double> values, double* out) {
        if (run_.noise->round(values, grid, out)) has_overflowed = true;
      });
  run_.has_overflowed |= has_overflowed;
  return of(result);
}

Real Arithmetic::stored(const Real& x) {
  return is_narrow_float(storage_) ? rounded(x, Grid::of(storage_))
                                   : of(x.value);
}

std::optional<DType> Arithmetic::narrow_type() const {
  return is_float(storage_) && size_of(storage_) == 2 ? storage_
                                                      : run_.conditions.narrow;
}

Real Arithmetic::narrowed(const Real& x) {
  const std::optional<DType> narrow = narrow_type();
  if (!narrow || size_of(x.value.dtype()) <= 2) return of(x.value);
  Grid grid = Grid::of(*narrow);
  grid.max = INFINITY;
  return rounded(x, grid);
}

// Each addition rounds a running sum, and those errors add up at random.
double Arithmetic::growth(Terms terms) const {
  const double narrow = is_narrow_float(storage_) ? unit_roundoff(storage_) : 0;
  return 0.3 *
         std::hypot(
             unit_ * std::sqrt(effective_length(terms.count) + 2),
             narrow * std::sqrt(effective_length(terms.stored_additions)));
}

Terms Arithmetic::on_matrix_unit(Terms terms) {
  const auto applies = [&](Setting setting) {
    run_.relevant = run_.relevant.with(setting);
    return run_.conditions.numerics.has(setting);
  };
  if (is_float(storage_) && size_of(storage_) == 2) {
    // Up to 32 running sums are stored, most of them smaller than the total.
    if (applies(Setting::kSplitK16)) terms.stored_additions += 6;
    if (applies(Setting::kAccumulate16)) terms.stored_additions += terms.count;
  }
  return terms;
}

bool Arithmetic::may_overflow_on_the_way(Terms terms) const {
  return run_.noise->is_coarse() && terms.stored_additions > 0 &&
         storage_ == DType::kF16;
}

// A stored running sum can overflow though the total does not. It strays from
// zero by up to a few times the root of the sum of its terms' squares.
Tensor Arithmetic::with_overflows(const Tensor& totals, const Tensor& squares) {
  const double limit = std::pow(info(storage_).max / 4, 2);
  return transformed(
      totals, [&](int64_t at, std::span<const double> values, double* out) {
        squares.read(at, std::ssize(values), DType::kF64, out);
        for (size_t i = 0; i < values.size(); ++i)
          out[i] = out[i] > limit ? INFINITY : values[i];
      });
}

Tensor Arithmetic::jittered(const Tensor& x, double size, double drift) {
  const Generator source = run_.noise->next_source();
  drift *= run_.noise->next_drift();
  return transformed(
      x, [&](int64_t at, std::span<const double> values, double* out) {
        run_.noise->jitter(values, source.after(at), size, drift, out);
      });
}

// An addition errs in proportion to the running sum, which is large wherever
// neighbouring terms have one sign. So neighbours share a part of their error.
Tensor Arithmetic::jittered_terms(const Tensor& x, double size) {
  constexpr int64_t kNeighbours = 64;
  constexpr int64_t kParts = 8;
  const Generator source = run_.noise->next_source();
  const Generator shared = run_.noise->next_source();
  const auto drawn = [&](int64_t index) {
    return size * 1.75 * (shared.after(index).uniform() - 0.5);
  };
  return transformed(x, [&, total = x.numel()](int64_t at,
                                               std::span<const double> values,
                                               double* out) {
    for (int64_t i = 0, count = 0; i < std::ssize(values); i += count) {
      const int64_t group = (at + i) / kNeighbours;
      count = std::min((group + 1) * kNeighbours - at, std::ssize(values)) - i;
      run_.noise->jitter(
          values.subspan(i, count), source.after(at + i), 0.8 * size,
          drawn(kParts + group) + drawn(group * kNeighbours * kParts / total),
          out + i);
    }
  });
}

Real Arithmetic::accumulated(const Real& x, Terms terms) {
  if (!run_.noise) return of(x.value);
  return of(jittered(x.value, growth(terms), growth(terms) / 2));
}

Real Arithmetic::blurred(const Real& x, Terms terms) {
  if (!run_.noise) return of(x.value);
  const Generator source = run_.noise->next_source();
  const double size = 3 * unit_ + growth(terms);
  return of(transformed(
      x.value, [&](int64_t, std::span<const double> values, double* out) {
        run_.noise->jitter_by_value(values, source, size, out);
      }));
}

Real Arithmetic::with_error_of(const Real& x, const Real& size, Terms terms) {
  if (!run_.noise) return x;
  const Tensor base = size.value.expand(x.shape());
  // One part is shared wherever `size` broadcasts, and one is each element's.
  const Tensor moved = jittered(
      jittered(size.value, growth(terms), 0).expand(x.shape()), growth({}), 0);
  return of(transformed(
      x.value, [&](int64_t at, std::span<const double> values, double* out) {
        base.read(at, std::ssize(values), DType::kF64, out);
        for (size_t i = 0; i < values.size(); ++i)
          out[i] = values[i] + (moved.data<double>()[at + i] - out[i]);
      }));
}

// Moving the terms shows where they cancel; moving the result covers the rest.
Real Arithmetic::linear(const Real& x, Terms terms,
                        const std::function<Tensor(const Tensor&)>& function) {
  run_.operations += static_cast<double>(x.value.numel());
  if (!run_.noise ||
      (terms.stored_additions == 0 && holds_small_counts(x.value)))
    return of(function(x.value));
  const double size = growth(terms);
  const double drift =
      growth({terms.count}) / 2 +
      unit_ * one_sided_roundings(terms,
                                  share_of_equal_terms(x.value, terms.stride));
  const Tensor totals =
      jittered(function(jittered_terms(x.value, size)), size, drift);
  if (!may_overflow_on_the_way(terms)) return of(totals);
  return of(with_overflows(totals, function(squared(x.value))));
}

Real Arithmetic::as_factor(const Real& x) {
  const Numerics& numerics = run_.conditions.numerics;
  if (is_narrow_float(storage_)) return x;
  if (run_.conditions.narrow) return narrowed(x);
  if (storage_ != DType::kF32) return x;
  run_.relevant =
      run_.relevant.with(Setting::kTf32).with(Setting::kBf16Products);
  if (numerics.has(Setting::kBf16Products)) return rounded(x, {7});
  // Truncating to 10 bits errs as much as rounding to 9.
  return numerics.has(Setting::kTf32) ? rounded(x, {9}) : x;
}

Real Arithmetic::bilinear(
    const Real& a, const Real& b, Terms terms,
    const std::function<Tensor(const Tensor&, const Tensor&)>& function) {
  const Conditions& conditions = run_.conditions;
  terms = on_matrix_unit(terms);
  double size = growth(terms);
  // An outer product, such as positions times frequencies, sums nothing.
  Tensor left = (terms.count > 1 ? as_factor(a) : a).value;
  Tensor right = (terms.count > 1 ? as_factor(b) : b).value;
  if (!run_.noise) {
    const Tensor result = function(left, right);
    run_.operations += 2.0 * static_cast<double>(result.numel()) *
                       static_cast<double>(terms.count);
    return of(result);
  }
  double drift =
      growth({terms.count}) / 2 +
      unit_ * one_sided_roundings(terms, share_of_equal_terms(left) *
                                             share_of_equal_terms(right));
  // Matrix units truncate their factors and their sums, always toward zero.
  if (!conditions.is_on_cpu() && narrow_type())
    drift += unit_ * effective_length(terms.count) / 64;
  if (storage_ == DType::kF32 && conditions.numerics.has(Setting::kTf32))
    drift += 0x1p-12;
  if (size_of(left.dtype()) == 1 &&
      conditions.numerics.has(Setting::kFp8Accumulator)) {
    size += 0x1p-11;
    drift += 0x1p-12;
  }
  Tensor& smaller = left.numel() <= right.numel() ? left : right;
  smaller = jittered_terms(smaller, size);
  const Tensor totals = jittered(function(left, right), size, drift);
  if (!may_overflow_on_the_way(terms)) return of(totals);
  return of(with_overflows(totals, function(squared(left), squared(right))));
}

Real Arithmetic::sum(const Real& x, const Shape& axes,
                     int64_t stored_additions) {
  Terms terms{count_along(x.shape(), axes), stored_additions};
  if (terms.count == 1) return of(x.value);
  terms.stride = std::max<int64_t>(x.value.numel(), 1);
  for (const int64_t axis : axes) {
    if (x.value.dim(axis) > 1)
      terms.stride = std::min(
          terms.stride,
          row_major_strides(x.shape())[normalize_axis(axis, x.value.rank())]);
  }
  return linear(x, terms, [&](const Tensor& all) {
    return reduce(all, axes, 0, sum_of_row, std::plus());
  });
}

Real Arithmetic::matmul(const Real& a, const Real& b,
                        int64_t stored_additions) {
  return bilinear(as_activations(a), b, {a.value.dim(-1), stored_additions},
                  exact_product);
}

// With a scale for each row. Groups within a row lose less.
Real Arithmetic::as_activations(const Real& x) {
  const Conditions& conditions = run_.conditions;
  if (!conditions.has_codes || x.value.numel() == 0) return x;
  run_.relevant = run_.relevant.with(Setting::kActivationsInt8)
                      .with(Setting::kActivationsFp8);
  const bool is_fp8 = conditions.numerics.has(Setting::kActivationsFp8);
  if (!run_.noise ||
      !(is_fp8 || conditions.numerics.has(Setting::kActivationsInt8)))
    return x;
  const Real own = of(x.value);
  const Real largest =
      own.map("abs").largest({x.value.rank() - 1}).map("maximum", 0x1p-126);
  // On these grids, numbers up to 1 have the steps of int8 and of fp8.
  return rounded(own / largest, is_fp8 ? Grid{3, -15} : Grid{7, 0}) * largest;
}

}  // namespace optape
