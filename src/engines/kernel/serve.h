#pragma once

#include <string_view>

namespace optape {

// `optape` runs as a kernel worker when this is its only argument.
inline constexpr std::string_view kKernelWorkerWord = "kernel-worker";

// Answers a CallWorker until it goes.
//
//   hello    {"runtime": PATH, "library": PATH, "functions": [NAME]}
//   answer   {"metadata": {NAME: TEXT}}
//   request  {"device": NAME, "call": CALL}, whose op names the function
//   answer   an outcome, with "faults", "duration_ns" and "samples_ns"
[[noreturn]] void serve_kernels();

}  // namespace optape
