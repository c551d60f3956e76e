#include "ops/sequences.h"

#include <algorithm>

#include "core/error.h"

namespace optape {
namespace {

Shape integers_of(std::string_view name, const Tensor& tensor, int64_t count) {
  if (!tensor.defined()) return {};
  if (!is_integral(tensor.dtype()) || tensor.rank() != 1 ||
      tensor.numel() != count) {
    throw InvalidCall("attention: {} must be {} integers, not {}{}", name,
                      count, name_of(tensor.dtype()),
                      to_string(tensor.shape()));
  }
  Shape numbers(count);
  tensor.read(0, count, DType::kI64, numbers.data());
  return numbers;
}

// The operands of each sequence, as [heads, length, width].
class Splitter {
 public:
  Splitter(const Tensor& q, const Tensor& k, const Tensor& v,
           const Sequences& sequences)
      : count_(sequences.query_starts.defined()
                   ? std::max<int64_t>(sequences.query_starts.numel() - 1, 0)
                   : q.dim(0)),
        query_starts_(
            integers_of("query_starts", sequences.query_starts, count_ + 1)),
        key_starts_(
            integers_of("key_starts", sequences.key_starts, count_ + 1)),
        key_lengths_(integers_of("key_lengths", sequences.key_lengths, count_)),
        pages_(sequences.page_table) {
    const int64_t key_rank = key_starts_.empty() ? 4 : 3;
    if (q.rank() != (query_starts_.empty() ? 4 : 3) || k.rank() != key_rank ||
        v.rank() != key_rank || k.dim(-2) != v.dim(-2) ||
        (key_rank == 4 &&
         (k.dim(0) != v.dim(0) || (!pages_.defined() && k.dim(0) != count_)))) {
      throw InvalidCall(
          "attention: q {}, k {} and v {} must each be [heads, total, width] "
          "if packed, and else [sequences or pages, heads, length, width]",
          to_string(q.shape()), to_string(k.shape()), to_string(v.shape()));
    }
    if (pages_.defined() &&
        (!is_integral(pages_.dtype()) || pages_.rank() != 2 ||
         pages_.dim(0) != count_ || key_rank != 4)) {
      throw InvalidCall(
          "attention: page_table must be integers, a row for each of {} "
          "sequences, and comes without key_starts",
          count_);
    }
    if (!std::ranges::is_sorted(query_starts_) ||
        !std::ranges::is_sorted(key_starts_)) {
      throw InvalidCall(
          "attention: query_starts and key_starts must not descend");
    }
  }

  int64_t count() const { return count_; }
  const Shape& query_starts() const { return query_starts_; }

  // Also for tensors that are laid out as q is.
  Tensor queries(const Tensor& q, int64_t sequence) const {
    return part(q, query_starts_, sequence);
  }

  Tensor keys(const Tensor& k, int64_t sequence) const {
    if (pages_.defined()) return gather(k, sequence);
    const Tensor all = part(k, key_starts_, sequence);
    return key_lengths_.empty() ? all
                                : all.narrow(1, 0, key_lengths_[sequence]);
  }

 private:
  static Tensor part(const Tensor& tensor, const Shape& starts, int64_t i) {
    return starts.empty()
               ? tensor.select(0, i)
               : tensor.narrow(1, starts[i], starts[i + 1] - starts[i]);
  }

  Tensor gather(const Tensor& cache, int64_t sequence) const {
    const int64_t page_size = cache.dim(2);
    const int64_t room = pages_.dim(1) * page_size;
    const int64_t length = key_lengths_.empty() ? room : key_lengths_[sequence];
    if (length < 0 || length > room)
      throw InvalidCall(
          "attention: sequence {} has {} keys, and its pages hold {}", sequence,
          length, room);
    Tensor keys =
        Tensor::empty(cache.dtype(), {cache.dim(1), length, cache.dim(3)});
    for (int64_t start = 0; start < length; start += page_size) {
      const int64_t page =
          pages_.integer_at(sequence * pages_.dim(1) + start / page_size);
      if (page < 0 || page >= cache.dim(0))
        throw InvalidCall("attention: sequence {} uses page {} of {}", sequence,
                          page, cache.dim(0));
      const int64_t used = std::min(page_size, length - start);
      keys.narrow(1, start, used)
          .copy_from(cache.select(0, page).narrow(1, 0, used));
    }
    return keys;
  }

  int64_t count_;
  Shape query_starts_;
  Shape key_starts_;
  Shape key_lengths_;
  Tensor pages_;
};

// One estimate from those of the sequences, each `width` elements to a query.
Estimate joined(const Splitter& splitter, const std::vector<Estimate>& parts,
                const Shape& shape, int64_t width) {
  // A sequence without queries has a value of no particular type.
  const auto filled = std::ranges::find_if(
      parts, [](const Estimate& part) { return part.value.numel() > 0; });
  Estimate whole = filled != parts.end() ? *filled : parts[0];
  whole.value = Tensor::full(whole.value.dtype(), shape, 0);
  whole.budget = {};
  if (std::ranges::any_of(parts, [](const Estimate& part) {
        return part.budget.floor.defined();
      }))
    whole.budget.floor = Tensor::full(DType::kF64, shape, 0);
  for (int64_t i = 0; i < splitter.count(); ++i) {
    splitter.queries(whole.value, i).copy_from(parts[i].value);
    if (parts[i].budget.floor.defined())
      splitter.queries(whole.budget.floor, i).copy_from(parts[i].budget.floor);
    whole.bias_drift = std::max(whole.bias_drift, parts[i].bias_drift);
  }
  if (std::ranges::all_of(
          parts, [](const Estimate& part) { return part.budget.is_exact(); }))
    return whole;
  // The sequence of a position, or -1, and the position within it.
  const auto locate = [starts = splitter.query_starts(), shape,
                       width](int64_t position) -> std::pair<int64_t, int64_t> {
    const int64_t per_sequence =
        element_count(slice(shape, 1, std::ssize(shape)));
    if (starts.empty())
      return {position / per_sequence, position % per_sequence};
    const int64_t row = position / width % shape[1];
    const int64_t i =
        std::ranges::upper_bound(starts, row) - starts.begin() - 1;
    if (i < 0 || i + 1 == std::ssize(starts)) return {-1, 0};
    return {i, (position / per_sequence * (starts[i + 1] - starts[i]) + row -
                starts[i]) *
                       width +
                   position % width};
  };
  whole.budget.compute = [parts, locate](Positions positions,
                                         std::span<double> budgets) {
    for (size_t done = 0; done < positions.size();) {
      const int64_t sequence = locate(positions[done]).first;
      Shape own;
      for (size_t i = done;
           i < positions.size() && locate(positions[i]).first == sequence; ++i)
        own.push_back(locate(positions[i]).second);
      const std::span slots = budgets.subspan(done, own.size());
      sequence < 0 ? std::fill(slots.begin(), slots.end(), Budget::kUnspecified)
                   : parts[sequence].budget.compute(own, slots);
      done += own.size();
    }
  };
  whole.budget.alternatives = [parts, locate](int64_t position) {
    const auto [sequence, own] = locate(position);
    return sequence < 0 ? Alternatives()
                        : parts[sequence].budget.alternatives_at(own);
  };
  return whole;
}

}  // namespace

Attended attention_of_sequences(const Evaluator& evaluator, const Tensor& q,
                                const Tensor& k, const Tensor& v,
                                const AttentionOptions& options,
                                const Sequences& sequences) {
  if (!sequences.query_starts.defined() && !sequences.key_starts.defined() &&
      !sequences.key_lengths.defined() && !sequences.page_table.defined()) {
    return attention(evaluator, q, k, v, options);
  }
  if (options.mask.defined())
    throw Unsupported("a mask over sequences of unequal length");
  const Splitter splitter(q, k, v, sequences);
  if (splitter.count() == 0) throw Unsupported("attention over no sequences");
  std::vector<Estimate> outputs;
  std::vector<Estimate> sums;
  AttentionOptions own = options;
  for (int64_t i = 0, masked = 0; i < splitter.count(); ++i) {
    const Tensor queries = splitter.queries(q, i);
    const Tensor keys = splitter.keys(k, i);
    if (sequences.masks.defined()) {
      const Shape shape = {queries.dim(1), keys.dim(1)};
      own.mask = sequences.masks.narrow(0, masked, element_count(shape))
                     .to(DType::kBool)
                     .reshape(shape);
      masked += element_count(shape);
    }
    for (size_t j = 0; j < own.descales.size(); ++j) {
      const Tensor& factors = options.descales.at(j);
      if (factors.rank() == 2)
        own.descales.at(j) = factors.select(0, factors.dim(0) > 1 ? i : 0);
    }
    const Attended part =
        attention(evaluator, queries, keys, splitter.keys(v, i), own);
    outputs.push_back(part.output);
    sums.push_back(part.log_sum_exp);
  }
  const Shape rows = slice(q.shape(), 0, -1);
  const bool has_sums = std::ranges::all_of(
      sums, [](const Estimate& sum) { return sum.value.defined(); });
  return {joined(splitter, outputs, concatenate(rows, {v.dim(-1)}), v.dim(-1)),
          has_sums ? joined(splitter, sums, rows, 1) : Estimate()};
}

}  // namespace optape
