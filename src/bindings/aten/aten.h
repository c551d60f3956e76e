#pragma once

#include <string>
#include <string_view>

#include "ops/lowering.h"

// PyTorch's built-in operators, named as "aten.add_.Tensor". Arguments carry
// their schema's names, with defaults filled in.

namespace optape {

inline bool is_aten(std::string_view op) { return op.starts_with("aten."); }

// "add" for "aten.add_.Tensor": one binding serves every overload, and the
// in-place and out= forms.
std::string aten_base_name(std::string_view op);

// The base names that have a binding.
std::vector<std::string> bound_aten_names();

Estimates lower_aten(const Call& call, const Evaluator& evaluator,
                     const Arguments& judged);

// `_foreach_OP` as a call of OP for each tensor. Nothing for another operator.
std::vector<Call> split_foreach(const Call& call);

// The families.
void add_aten_attention(BindingTable& table);
void add_aten_creation(BindingTable& table);
void add_aten_dropout(BindingTable& table);
void add_aten_elementwise(BindingTable& table);
void add_aten_matmul(BindingTable& table);
void add_aten_movement(BindingTable& table);
void add_aten_norms(BindingTable& table);
void add_aten_reductions(BindingTable& table);

}  // namespace optape
