#include "tools/compile_trace/log/compile_id.h"

#include <fmt/core.h>

namespace optape {
namespace {

std::string or_dash(std::optional<int64_t> number) {
  return number ? std::to_string(*number) : "-";
}

}  // namespace

std::string CompileId::directory() const {
  return fmt::format("{}_{}_{}_{}", or_dash(autograd), or_dash(frame),
                     or_dash(compile), or_dash(attempt));
}

std::string CompileId::shown() const {
  return fmt::format("[{}{}/{}{}]",
                     autograd ? fmt::format("!{}/", *autograd) : "",
                     or_dash(frame), or_dash(compile),
                     attempt.value_or(0) != 0 ? "_" + or_dash(attempt) : "");
}

std::string CompileId::spelled() const {
  if (autograd && !frame) return fmt::format("!{}", *autograd);
  return fmt::format("{}{}/{}", autograd ? fmt::format("!{}/", *autograd) : "",
                     or_dash(frame), or_dash(compile));
}

}  // namespace optape
