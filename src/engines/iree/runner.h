#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/text.h"
#include "engines/iree/vmfb.h"

// Calls a function through the iree-run-module of IREE's runtime wheel, which
// has no library to link. Tensors cross as raw files.

namespace optape {

using Print = std::function<void(const std::string&)>;

struct IreeCall {
  Words modules;  // As --module takes them.
  Words flags;
  std::string function;
  Operands inputs;
  double timeout_seconds = 0;
};

// For a function with one result, whose type is known. What IREE says goes into
// the exception.
Array call_iree(const IreeCall& call, const ArrayType& result);

// The nanoseconds of `count` runs, by iree-benchmark-module.
std::vector<double> time_iree(const IreeCall& call, int64_t count);

// For any function. IREE's messages go to stderr and its other lines to
// `print`. `module` is the last one, unless that is native. Lists, which are
// known only as text, show `element_budget` elements of each tensor.
Operands call_iree(const IreeCall& call, const std::optional<VmModule>& module,
                   int64_t element_budget, const Print& print);

// Runs the tool with flags that make it print something and exit.
void ask_iree(const Words& flags, const Print& print);

}  // namespace optape
