#include <algorithm>
#include <map>

#include "bindings/aten/fallback_rules.h"
#include "core/error.h"
#include "ops/indexing.h"
#include "oracle/rules.h"

// Operators that gather elements, or add them up at indices. The commonest of
// the first kind have exact bindings, and need no rule.

namespace optape {
namespace {

// Adds the rows of `x` to the rows that `indices` names. Negative ones are left
// out.
Tensor add_rows(const Tensor& x, const Shape& indices, int64_t rows) {
  const int64_t width = x.dim(1);
  const Tensor terms = x.to(DType::kF64);
  Tensor result = zeros({rows, width});
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] < 0) continue;
    if (indices[i] >= rows)
      throw InvalidCall("index {} is beyond {} rows", indices[i], rows);
    for (int64_t j = 0; j < width; ++j) {
      result.data<double>()[indices[i] * width + j] +=
          terms.data<double>()[i * width + j];
    }
  }
  return result;
}

Shape integers_of(const Tensor& x) {
  Shape numbers;
  for (int64_t i = 0; i < x.numel(); ++i) numbers.push_back(x.integer_at(i));
  return numbers;
}

// For each index, how often it occurs, as a column.
Tensor frequencies_of(const Shape& indices) {
  std::map<int64_t, double> counts;
  for (const int64_t index : indices) ++counts[index];
  Tensor column = zeros({std::ssize(indices), 1});
  for (size_t i = 0; i < indices.size(); ++i)
    column.data<double>()[i] = counts[indices[i]];
  return column;
}

// `gradient` has a row for each index.
Real table_gradient(const NodeCall& call, Real gradient) {
  const Tensor given = call.tensor("indices");
  Shape indices = integers_of(given);
  if (call.flag("scale_grad_by_freq"))
    gradient = (gradient / frequencies_of(indices)).stored();
  std::ranges::replace(indices, call.integer("padding_idx"), -1);
  // Each repeat of an index adds to the stored row.
  const int64_t repeats = most_repeats(given);
  return call.math.linear(gradient, {repeats, repeats}, [&](const Tensor& x) {
    return add_rows(x, indices, call.integer("num_weights"));
  });
}

Reals embedding_gradient(const NodeCall& call) {
  const Real gradient = call.input("grad_output");
  return {table_gradient(call, gradient.reshape({call.tensor("indices").numel(),
                                                 gradient.value.dim(-1)}))};
}

// The bags of an EmbeddingBag that sums or averages.
struct Bags {
  Bags(const NodeCall& call, int64_t count) {
    constexpr int64_t kMean = 1;
    const Tensor indices = call.tensor("indices");
    const Shape starts = integers_of(call.tensor("offsets"));
    if (call.integer("mode") > kMean || count < 1 || indices.numel() == 0 ||
        (count < std::ssize(starts) && starts[count] != indices.numel()))
      throw Unsupported("this mode, or these offsets");
    for (int64_t i = 0; i < indices.numel(); ++i) {
      const int64_t bag =
          std::ranges::upper_bound(starts, i) - starts.begin() - 1;
      const bool is_padding =
          indices.integer_at(i) == call.integer("padding_idx");
      of_index.push_back(is_padding ? -1 : bag);
    }
    weights =
        call.has("per_sample_weights")
            ? call.input("per_sample_weights").reshape({indices.numel(), 1})
            : call.math.constant(1);
    if (call.integer("mode") == kMean)
      weights = weights / frequencies_of(of_index);
  }

  Shape of_index;  // -1 for padding.
  Real weights;
};

Real rows_at(const NodeCall& call, std::string_view name,
             const Tensor& indices) {
  const Tensor x = call.tensor(name);
  return call.math.of(take(x, positions_of_slices(x.shape(), 0, indices)));
}

// The other three results are for the backward pass alone.
Reals embedding_bag(const NodeCall& call) {
  call.ignore({"scale_grad_by_freq", "sparse"});
  const int64_t count = call.tensor("offsets").numel() -
                        (call.flag("include_last_offset") ? 1 : 0);
  const Bags bags(call, count);
  const Real rows = rows_at(call, "weight", call.tensor("indices"));
  const int64_t longest = most_repeats(Tensor::from_integers(bags.of_index));
  const Real sums = call.math.linear(
      (rows * bags.weights).stored(), {longest + 1},
      [&](const Tensor& x) { return add_rows(x, bags.of_index, count); });
  return {sums, {}, {}, {}};
}

Reals embedding_bag_gradient(const NodeCall& call) {
  call.ignore({"offset2bag", "bag_size", "maximum_indices", "sparse"});
  Bags bags(call, call.shape("grad").at(0));
  std::ranges::replace(bags.of_index, -1, 0);
  const Real rows = rows_at(call, "grad", Tensor::from_integers(bags.of_index));
  return {table_gradient(call, (rows * bags.weights.stored()).stored())};
}

// For each position along a padded axis, the one that it copies.
Shape padding_sources(int64_t size, int64_t before, int64_t after,
                      bool reflects) {
  Shape sources;
  for (int64_t at = -before; at < size + after; ++at) {
    const int64_t mirrored = at < 0 ? -at : std::min(at, 2 * (size - 1) - at);
    sources.push_back(reflects ? mirrored
                               : std::clamp<int64_t>(at, 0, size - 1));
  }
  return sources;
}

Rule edge_padding(bool reflects) {
  return {[=](const NodeCall& call) -> Reals {
    const Shape& shape = call.shape("self");
    const Shape padding = call.integers("padding");
    if (element_count(shape) == 0 || padding.size() > 2 * shape.size())
      throw Unsupported("this shape");
    const bool is_backward = call.has("grad_output");
    Real x = call.input(is_backward ? "grad_output" : "self");
    for (int64_t i = 0; i < std::ssize(padding) / 2; ++i) {
      const int64_t axis = std::ssize(shape) - 1 - i;
      const Shape sources = padding_sources(shape[axis], padding[2 * i],
                                            padding[2 * i + 1], reflects);
      const Tensor index = Tensor::from_integers(sources);
      if (!is_backward) {
        x = take(x.value, positions_of_slices(x.shape(), axis, index));
        continue;
      }
      const int64_t repeats = most_repeats(index);
      x = call.math.linear(x, {repeats, repeats}, [&](const Tensor& all) {
        const Tensor rows = all.move_axis(axis, 0);
        Shape folded = rows.shape();
        folded[0] = shape[axis];
        return add_rows(rows.reshape({index.numel(),
                                      element_count(folded) / shape[axis]}),
                        sources, shape[axis])
            .reshape(folded)
            .move_axis(0, axis);
      });
    }
    return {x};
  }};
}

Reals masked_scatter(const NodeCall& call) {
  const Tensor self = call.tensor("self");
  const Tensor mask = call.tensor("mask");
  const Shape shape = broadcast_shapes(self.shape(), mask.shape());
  if (shape.empty()) throw Unsupported("a scalar");
  const Tensor positions = positions_of(shape, {mask.expand(shape)});
  const Tensor source = call.tensor("source");
  return {put(self.expand(shape).to(DType::kF64), positions,
              source.reshape({source.numel()})
                  .narrow(0, 0, positions.numel())
                  .to(DType::kF64),
              {})};
}

Reals nonzero_indices(const NodeCall& call) {
  const Tensor x = call.tensor("self");
  Shape found;
  int64_t count = 0;
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (x.at(i) == 0) continue;
    found = concatenate(std::move(found), unravel(i, x.shape()));
    ++count;
  }
  return {Tensor::from_integers(found).reshape({count, x.rank()})};
}

}  // namespace

void add_indexing_rules(RuleTable& table) {
  table["embedding_dense_backward"] = {embedding_gradient};
  table["_embedding_bag"] =
      table["_embedding_bag_forward_only"] = {embedding_bag};
  table["_embedding_bag_backward"] = {embedding_bag_gradient};
  table["masked_scatter"] = {masked_scatter};
  table["nonzero"] = {nonzero_indices, Rule::Kind::kAnyType};
  for (const int axes : {1, 2, 3}) {
    for (const std::string kind : {"reflection", "replication"}) {
      const std::string name = fmt::format("{}_pad{}d", kind, axes);
      table[name] = table[name + "_backward"] =
          edge_padding(kind == "reflection");
    }
  }
}

}  // namespace optape
