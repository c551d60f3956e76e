#pragma once

#include "core/tensor.h"
#include "tools/matmul_tests/suite.h"

namespace optape {

// What --data takes.
const Words& data_kinds();

// lhs, rhs as it is stored, and the accumulator if there is one.
std::vector<Tensor> operands_of(const Suite& suite, const MatmulTest& test,
                                const std::string& kind);

}  // namespace optape
