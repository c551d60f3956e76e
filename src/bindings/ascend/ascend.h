#pragma once

#include "ops/lowering.h"

// The kernel types of an Ascend performance database, named as "ascend.Add".
// src/tools/perfdb/recipes names their arguments, and
// python/optape/_worker/ascend states each again in PyTorch. Those that are no
// composition of core ops are rules of the graph oracle instead.

namespace optape {

inline bool is_ascend(std::string_view op) { return op.starts_with("ascend."); }

// Throws InvalidCall where an output is not as the call's outcome declares it.
Estimates lower_ascend(const Call& call, const Evaluator& evaluator,
                       const Arguments& judged);

// The elementwise function of a kernel type, or nothing.
std::string_view ascend_function(std::string_view type);

inline Estimate exact(const Lowering& call, std::string_view name) {
  return Estimate::exact(call.tensor(name));
}

// The families.
void add_ascend_attention(BindingTable& table);
void add_ascend_layers(BindingTable& table);
void add_ascend_movement(BindingTable& table);
void add_ascend_products(BindingTable& table);
void add_ascend_training(BindingTable& table);

}  // namespace optape
