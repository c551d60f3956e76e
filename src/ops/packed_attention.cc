#include "ops/packed_attention.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "ops/indexing.h"
#include "ops/offload.h"
#include "ops/rearrange.h"

namespace optape {

Attended attend(const Lowering& call, const std::string& suffix,
                const Pick& queries, const Pick& keys,
                const AttentionOptions& options) {
  const auto joined = [&](const Pick& pick, const std::string& name) {
    Tensor own = pick(call.tensor(name + suffix)).move_axis(1, 0);
    if (!call.has(name + "_rope")) return own;
    return concatenate_tensors(
        {own, pick(call.tensor(name + "_rope")).move_axis(1, 0)}, -1,
        own.dtype());
  };
  Evaluator evaluator = call.evaluator();
  if (evaluator.offload != nullptr && !evaluator.offload->gives_log_sum_exp())
    evaluator.offload = nullptr;
  const Attended result =
      attention(evaluator, joined(queries, "q"), joined(keys, "k"),
                keys(call.tensor("value")).move_axis(1, 0), options);
  return {result.output.move_axis(0, 1), result.log_sum_exp.move_axis(0, 1)};
}

Attended joined(const std::vector<Attended>& parts) {
  Estimates outputs;
  Estimates sums;
  for (const Attended& part : parts) {
    outputs.push_back(part.output);
    sums.push_back(part.log_sum_exp);
  }
  if (parts.empty()) throw InvalidCall("there are no queries");
  return {concatenate_rows(outputs), concatenate_rows(sums)};
}

void require_total(const Shape& lengths, int64_t tokens,
                   std::string_view what) {
  if (std::reduce(lengths.begin(), lengths.end()) != tokens ||
      std::ranges::min(lengths) < 0)
    throw InvalidCall("the lengths {} are not those of {} {}",
                      to_string(lengths), tokens, what);
}

}  // namespace optape
