#pragma once

#include <string_view>
#include <vector>

#include "ops/lowering.h"

// PyTorch's rules for the type of a result.

namespace optape {

DType promote_types(DType a, DType b);

// torch.result_type of these arguments: tensors of rank 0 and Python numbers
// count only where they are of a higher kind. Arguments that are None do not.
DType common_type(const Lowering& call,
                  const std::vector<std::string_view>& names);

// The program's default floating-point type, which shows only in the result.
DType default_float(const Lowering& call);

// The type of the arithmetic on data of a type: f32 for the narrow floats.
inline DType arithmetic_type_for(DType dtype) {
  return is_narrow_float(dtype) ? DType::kF32 : dtype;
}

// An argument on its way into an operation in `dtype`. Back ends differ in
// whether they first round it to that type.
Estimate promoted(const Lowering& call, std::string_view name, DType dtype);

// A tensor converted to `dtype` for certain, as PyTorch converts it.
Tensor converted(const Tensor& tensor, DType dtype);

}  // namespace optape
