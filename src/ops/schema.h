#pragma once

#include <functional>
#include <string>

#include "core/text.h"
#include "ops/lowering.h"
#include "ops/quantised.h"

namespace optape {

// The one definition of a core op. `optape.judge`, --bind, run-module, the
// engines, shrink and the manual's table all read it. Each op has a file in
// ops/schemas; rotary_embedding.cc is a short one to start from.
struct OpSchema {
  std::string name;
  std::string summary;  // What it computes, for the manual.
  Words inputs;         // Its tensors, in order.
  size_t required_inputs = 1;
  Words attributes = {};
  // What an attribute is if a call leaves it out. None has no fixed default.
  Arguments defaults = {};

  // Returns the float64 value and the error budget of each output, and counts
  // the arithmetic as the call's cost. They come from one function because they
  // share most of their work. Throws InvalidCall if the arguments do not fit.
  Binding evaluate;
  // The shape of the first output. Without this rule the op is evaluated.
  Shape (*shape_rule)(const Lowering&) = nullptr;
  // The type of the first output. Without this rule it is the first input's.
  DType (*type_rule)(const Lowering&) = nullptr;
  // Gives an omitted argument whose default depends on the others, such as a
  // weight of ones. Returns nothing for any other.
  std::optional<Value> (*default_rule)(const Lowering&,
                                       const std::string& name) = nullptr;

  // What shrink calls the sizes that the op reports to Evaluator::on_sizes. A
  // minor one follows the others, and is named only if it alone has changed.
  Words dimensions = {};
  Words minor_dimensions = {};
  // Set if a user's kernel can stand in for the op. It lists what such a kernel
  // usually takes, apart from its output.
  Words kernel_parameters = {};
  // A call from the command line also gets the log-sum-exp, as a second output.
  bool returns_log_sum_exp = false;

  bool has_argument(const std::string& argument) const {
    return contains(inputs, argument) || contains(attributes, argument);
  }
};

// An op's file calls this to initialise a constant, and so needs no line in any
// table. It returns true.
bool add_op(OpSchema schema);

// Null if there is no such op.
const OpSchema* find_op(std::string_view name);
// Throws InvalidCall, with the choices, if there is none.
const OpSchema& op_named(std::string_view name);
// By name, with the elementwise functions last.
std::vector<const OpSchema*> all_ops();

// Rules that several ops share.

// The shape of the input `x`.
Shape shape_of_x(const Lowering& call);
// A core op has no rules of type promotion: it stores what the kernel stored.
DType stored_type(const Lowering& call, std::string_view input);
// Reads the attributes `format`, `scale`, `zero_point`, `offset` and
// `global_scale`, each after the prefix, for codes that are packed along their
// last axis. With `are_transposed` the grids are given the other way round.
Quantisation quantisation_of(const Lowering& call, const std::string& prefix,
                             const Tensor& codes, bool are_transposed = false);
// Whether `scale_layout` says so.
bool has_swizzled_scales(const Lowering& call);
// The arithmetic follows the input, even where the result is stored as f64.
DType arithmetic_type(const Lowering& call, std::string_view input);

}  // namespace optape
