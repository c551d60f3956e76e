#pragma once

#include "sources/source.h"
#include "tools/matmul_tests/options.h"

namespace optape {

// Each test with each kind of data, as "NAME:KIND". Throws UsageError.
std::unique_ptr<Source> open_suite(const SuiteOptions& options);

// The suite that a file of `matmul-tests generate` names in its first line, or
// null for any other file.
std::unique_ptr<Source> open_suite_file(const Path& path);

}  // namespace optape
