#pragma once

#include <string>

#include "tools/matmul_tests/suite.h"

// The two files that iree-e2e-matmul-test takes, once compiled. These throw
// UsageError for a pipeline that the suite's dialect lacks.

namespace optape {

// Each file starts with this, and the flags that select its suite.
inline constexpr std::string_view kSuiteMark = "// optape matmul-tests ";

std::string matmul_file(const Suite& suite);
std::string calls_file(const Suite& suite);

// A test's function, with or without its compilation info.
std::string function_of(const Suite& suite, const MatmulTest& test,
                        bool has_schedule);

}  // namespace optape
