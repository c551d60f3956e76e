#include "ops/reduce.h"
#include "ops/schema.h"
#include "ops/softmax.h"

namespace optape {
namespace {

OpSchema softmax_schema(const std::string& name, decltype(softmax)* op) {
  return {.name = name,
          .summary = "the " + name + " of `x` along an axis",
          .inputs = {"x"},
          .attributes = {"axis"},
          .defaults = {{"axis", {int64_t{-1}}}},
          .evaluate = [op](const Lowering& call) -> Estimates {
            return {op(call.evaluator(), call.tensor("x"),
                       arithmetic_type(call, "x"), {call.integer("axis", -1)})};
          },
          .shape_rule = shape_of_x,
          .kernel_parameters = op == softmax ? Words{"x"} : Words()};
}

OpSchema reduction_schema(const std::string& name, decltype(sum_rows)* op) {
  return {.name = name,
          .summary = "the " + name + " of `x` over some axes, by default all",
          .inputs = {"x"},
          .attributes = {"axis", "keepdims"},
          .defaults = {{"keepdims", {false}}},
          .evaluate = [op](const Lowering& call) -> Estimates {
            const Rows rows(call.tensor("x"), call.integers("axis"));
            return {op(call.evaluator(), Estimate::exact(rows.matrix()),
                       arithmetic_type(call, "x"))
                        .reshape(rows.reduced_shape(call.flag("keepdims")))};
          }};
}

const bool kHasSoftmax = add_op(softmax_schema("softmax", softmax));
const bool kHasLogSoftmax = add_op(softmax_schema("log_softmax", log_softmax));
const bool kHasSum = add_op(reduction_schema("sum", sum_rows));
const bool kHasMean = add_op(reduction_schema("mean", mean_rows));

}  // namespace
}  // namespace optape
