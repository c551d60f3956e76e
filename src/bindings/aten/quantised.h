#pragma once

#include "ops/lowering.h"
#include "ops/matmul.h"

// The operators that PyTorch and torchao call on quantised data.

namespace optape {

// The arguments of `matmul` for one of them.
struct QuantisedCall {
  Tensor a;
  Tensor b;
  DType dtype;
  MatmulOptions options;

  Estimate evaluate(const Lowering& call) const {
    return matmul(call.evaluator(), a, b, dtype, options);
  }
};

// These read `_scaled_mm` or `_scaled_mm_v2`, and any `_weight_int4pack_mm`.
QuantisedCall read_scaled_product(const Lowering& call);
QuantisedCall read_int4_product(const Lowering& call);

// Families of aten operators.
void add_int4_products(BindingTable& table);
void add_quantised_tensors(BindingTable& table);
void add_scaled_products(BindingTable& table);

// Whether one of PyTorch's quantised tensors is among the arguments or results.
bool has_quantised_tensor(const Call& call);

// The namespace `quantized`, by whole names without the overload.
void add_inductors_int4_product(BindingTable& table);
void add_quantised_layers(BindingTable& table);

}  // namespace optape
