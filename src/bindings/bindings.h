#pragma once

#include <string>
#include <vector>

#include "ops/lowering.h"

namespace optape {

// What `--bind OPERATOR=TARGET[,NAME=VALUE...]` says.
struct UserBinding {
  std::string op;      // A glob.
  std::string target;  // A core op, or package.function.
  Arguments attributes;

  // Throws UsageError.
  static UserBinding parse(const std::string& text);
  bool is_function() const;
};

// The operators that can be lowered to core ops.
class Bindings {
 public:
  Bindings() = default;
  explicit Bindings(const std::vector<std::string>& user_bindings);

  const std::vector<UserBinding>& user_bindings() const { return user_; }
  const UserBinding* user_binding(const Call& call) const;

  // Whether the call belongs to a vocabulary, or is bound to a core op.
  bool claims(const Call& call) const;
  // Evaluates a loaded call. Throws Unsupported where there is no binding, or
  // it does not model these arguments.
  Estimates lower(const Call& call, const Evaluator& evaluator,
                  const Arguments& judged = {}) const;

 private:
  std::vector<UserBinding> user_;
};

// Whether a call with an invocation is of a function that optape knows.
bool is_bound_function(const Call& call);

}  // namespace optape
