#pragma once

#include <string_view>

namespace optape {

inline constexpr std::string_view kCudaWorkerWord = "cuda-worker";

// Answers a CallWorker until it goes.
//
//   hello    {"device": NAME}
//   answer   {"name": TEXT, "architecture": "90"}
//   request  {"call": CALL, "result": DTYPE, "code": PATH}; the code is
//            cuBLASLt for a matmul, and else the compiled kernels
//   answer   an outcome, with "numerics" and "samples_ns"
[[noreturn]] void serve_cuda();

}  // namespace optape
