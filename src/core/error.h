#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace optape {

// Anything a user can cause. The message names the place and the cause.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The command line is wrong: exit status 2.
class UsageError : public Error {
  using Error::Error;
};

// The arguments of a call contradict each other or the operator.
class InvalidCall : public Error {
  using Error::Error;
};

// The call may be valid, but this evaluator or engine does not model it.
class Unsupported : public Error {
  using Error::Error;
};

// A program or device that is needed is not on this machine.
class Unavailable : public Error {
  using Error::Error;
};

// A compiler or another tool refused its input. Unlike the rest of a message,
// its words are shown on lines of their own.
class ToolError : public Error {
 public:
  ToolError(const std::string& headline, const std::string& tool_output)
      : Error("{}\n{}", headline, tool_output) {}
};

// Stored bytes are missing or fail their checksum.
class DamagedData : public Error {
  using Error::Error;
};

}  // namespace optape
