#pragma once

#include "core/call.h"
#include "core/text.h"
#include "formats/operand.h"

// A call that flags describe, as `bench --function` and run-module take them.

namespace optape {

// The core op or operator that --function means. Throws UsageError.
std::string operator_named(const std::string& function);

// A call of it with these values of --input, --attr and --result.
Call call_from_flags(const std::string& op, const Operands& inputs,
                     const Words& attributes, const Words& results);

// A call of `op` on the operands that are not storage. They are numbered unless
// it is a core op.
Call call_on(const std::string& op, const Operands& inputs,
             const Arguments& attributes);

// A value of --result, as a tensor without elements.
TensorValue parse_result(const std::string& text);

}  // namespace optape
