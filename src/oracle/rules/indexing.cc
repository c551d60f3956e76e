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

Reals embedding_gradient(const NodeCall& call) {
  const Tensor given = call.tensor("indices");
  Real gradient = call.input("grad_output");
  gradient = gradient.reshape({given.numel(), gradient.value.dim(-1)});
  Shape indices;
  std::map<int64_t, double> counts;
  for (int64_t i = 0; i < given.numel(); ++i)
    ++counts[indices.emplace_back(given.integer_at(i))];
  if (call.flag("scale_grad_by_freq")) {
    const Tensor repeats = zeros({given.numel(), 1});
    for (int64_t i = 0; i < given.numel(); ++i)
      repeats.data<double>()[i] = counts[indices[i]];
    gradient = (gradient / repeats).stored();
  }
  std::ranges::replace(indices, call.integer("padding_idx"), -1);
  // Each repeat of an index adds to the stored row.
  const int64_t repeats = most_repeats(given);
  return {call.math.linear(gradient, {repeats, repeats}, [&](const Tensor& x) {
    return add_rows(x, indices, call.integer("num_weights"));
  })};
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
