#pragma once

#include "tools/compile_trace/log/trace.h"

// Reads the prose in which PyTorch explains itself.

namespace optape {

struct Explanation {
  std::string reason;  // One line.
  std::string detail;
  Frame place = {};
  Stack stack = {};  // The user's.
};

// The payload of dynamo_graph_break_reason, or one of restart_reasons.
Explanation explain_break(std::string_view text);

// `reasons` are the guards that failed, for the function at `function`.
Explanation explain_recompile(const Words& reasons, const Frame& function);

// "step" for "torch_dynamo_resume_in_step_at_7"; other names as they are.
std::string resumed_function(const std::string& name);

std::string first_line(std::string_view text);

}  // namespace optape
