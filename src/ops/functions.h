#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace optape {

// A function of up to three numbers, and how well kernels compute it.
struct Function {
  using Real = double (*)(double, double, double);
  using Integer = int64_t (*)(int64_t, int64_t, int64_t);
  using Loop = void (*)(int64_t count, const double* x, const double* y,
                        const double* z, double* result);

  int arity;
  Real real;  // Null where only integers are modelled.
  Loop loop;
  Integer integer;  // Null where the result is not an integer.

  // The budget is unit * (roundings * |result| + extra(x, y, result)).
  double roundings;
  Real extra;
  bool is_test = false;  // Its result is a bool, as that of a comparison is.

  // Computed by a polynomial, which may flush tiny results to zero.
  bool is_approximated() const { return roundings >= 16 || extra != nullptr; }
};

// Null for an unknown name.
const Function* find_function(std::string_view name);
std::vector<std::string_view> function_names();

}  // namespace optape
