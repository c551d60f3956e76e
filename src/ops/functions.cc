#include "ops/functions.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <type_traits>

#include "core/error.h"
#include "kernels/rows.h"

namespace optape {
namespace {

using std::abs;

// Good vector maths libraries stay within 4 ulps, which is 8 roundings; this
// allows twice that.
constexpr double kLibrary = 16;

template <typename F>
constexpr int kArity = std::is_invocable_v<F, int64_t>            ? 1
                       : std::is_invocable_v<F, int64_t, int64_t> ? 2
                                                                  : 3;

template <typename F, typename T>
T apply(T x, T y, T z) {
  if constexpr (kArity<F> == 1) {
    return static_cast<T>(F{}(x));
  } else if constexpr (kArity<F> == 2) {
    return static_cast<T>(F{}(x, y));
  } else {
    return static_cast<T>(F{}(x, y, z));
  }
}

template <typename F>
void apply_to_all(int64_t count, const double* x, const double* y,
                  const double* z, double* result) {
  for (int64_t i = 0; i < count; ++i) result[i] = apply<F>(x[i], y[i], z[i]);
}

template <typename F>
Function real(F /*f*/, double roundings, Function::Real extra = nullptr) {
  return {kArity<F>, apply<F, double>, apply_to_all<F>,
          nullptr,   roundings,        extra};
}

// `f` is generic, and exact on integers.
template <typename F>
Function both(F f, double roundings = 0) {
  Function function = real(f, roundings);
  function.integer = apply<F, int64_t>;
  if constexpr (kArity<F> == 1)
    function.is_test = std::is_same_v<decltype(f(0.0)), bool>;
  if constexpr (kArity<F> == 2)
    function.is_test = std::is_same_v<decltype(f(0.0, 0.0)), bool>;
  return function;
}

template <typename F>
Function integer(F /*f*/) {
  return {kArity<F>, nullptr, nullptr, apply<F, int64_t>, 0, nullptr};
}

// Integers wrap in kernels; signed overflow in C++ is undefined.
uint64_t wrapping(int64_t x) { return x; }
double wrapping(double x) { return x; }

int64_t truncated_quotient(int64_t x, int64_t y) {
  if (y == 0) throw Unsupported("integer division by zero has no value");
  return y == -1 ? static_cast<int64_t>(-wrapping(x)) : x / y;
}

int64_t floored_quotient(int64_t x, int64_t y) {
  const int64_t quotient = truncated_quotient(x, y);
  return y != -1 && x % y != 0 && (x < 0) != (y < 0) ? quotient - 1 : quotient;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// x * gate, for a gate that closes faster than x grows.
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

double gelu_tanh(double x) {
  const double inner =
      std::sqrt(2 * std::numbers::inv_pi) * (x + 0.044715 * x * x * x);
  return gated(x, sigmoid(2 * inner));
}

// exp(x) is computed as 2^(x * log2(e)), and the product rounds.
double scaled_argument(double x, double /*y*/, double result) {
  return 2 * abs(x * result);
}

// x * (1 + erf(x)) cancels, so the error follows x and not the result.
double activation_error(double x, double /*y*/, double /*result*/) {
  return kLibrary * abs(x);
}

Function make_pow() {
  // pow(x, y) is exp(y * log(x)), with the rounding of that product.
  Function function = real(
      [](double x, double y) { return y == 2 ? x * x : std::pow(x, y); },
      kLibrary,
      [](double x, double /*y*/, double result) {
        return x == 0 || result == 0 ? 0
                                     : 2 * abs(result * std::log(abs(result)));
      });
  function.integer = [](int64_t x, int64_t y, int64_t /*z*/) -> int64_t {
    if (y < 0) return abs(x) != 1 ? 0 : (y % 2 == 0 ? 1 : x);
    uint64_t result = 1;
    for (uint64_t base = x; y != 0; y >>= 1, base *= base) {
      if (y % 2 == 1) result *= base;
    }
    return static_cast<int64_t>(result);
  };
  return function;
}

using Table = std::map<std::string_view, Function>;

Table arithmetic() {
  return {
      {"add",
       both([](auto x, auto y) { return wrapping(x) + wrapping(y); }, 1)},
      {"sub",
       both([](auto x, auto y) { return wrapping(x) - wrapping(y); }, 1)},
      {"mul",
       both([](auto x, auto y) { return wrapping(x) * wrapping(y); }, 1)},
      {"square", both([](auto x) { return wrapping(x) * wrapping(x); }, 1)},
      // Devices multiply by the reciprocal, or divide to within 2 ulps.
      {"div", real([](double x, double y) { return x / y; }, 4)},
      {"reciprocal", real([](double x) { return 1 / x; }, 4)},
      {"sqrt", real([](double x) { return std::sqrt(x); }, 4)},
      {"rsqrt", real([](double x) { return 1 / std::sqrt(x); }, 8)},
      {"pow", make_pow()},
      {"floor_divide",
       integer([](int64_t x, int64_t y) { return floored_quotient(x, y); })},
      {"trunc_divide",
       integer([](int64_t x, int64_t y) { return truncated_quotient(x, y); })},
      {"remainder", integer([](int64_t x, int64_t y) {
         return wrapping(x) - wrapping(floored_quotient(x, y)) * y;
       })},
  };
}

Table exact_functions() {
  const auto is_nan = [](auto x) { return std::isnan(static_cast<double>(x)); };
  using IsNan = decltype(is_nan);
  return {
      {"neg", both([](auto x) { return -wrapping(x); })},
      {"abs", both([](auto x) { return x < 0 ? -wrapping(x) : wrapping(x); })},
      {"sign", both([](auto x) { return (x > 0 ? 1 : 0) - (x < 0 ? 1 : 0); })},
      {"relu", both([](auto x) { return x < 0 ? 0 : x; })},
      {"maximum",
       both([](auto x, auto y) { return IsNan{}(x) || x > y ? x : y; })},
      {"minimum",
       both([](auto x, auto y) { return IsNan{}(x) || x < y ? x : y; })},
      {"where", both([](auto x, auto y, auto z) { return x != 0 ? y : z; })},
      {"floor", real([](double x) { return std::floor(x); }, 0)},
      {"ceil", real([](double x) { return std::ceil(x); }, 0)},
      {"trunc", real([](double x) { return std::trunc(x); }, 0)},
      {"round", real([](double x) { return std::nearbyint(x); }, 0)},
      {"isnan", both(is_nan)},
      {"isinf",
       both([](auto x) { return std::isinf(static_cast<double>(x)); })},
      {"eq", both([](auto x, auto y) { return x == y; })},
      {"ne", both([](auto x, auto y) { return x != y; })},
      {"lt", both([](auto x, auto y) { return x < y; })},
      {"le", both([](auto x, auto y) { return x <= y; })},
      {"gt", both([](auto x, auto y) { return x > y; })},
      {"ge", both([](auto x, auto y) { return x >= y; })},
      {"logical_not", both([](auto x) { return x == 0; })},
      {"logical_and", both([](auto x, auto y) { return x != 0 && y != 0; })},
      {"logical_or", both([](auto x, auto y) { return x != 0 || y != 0; })},
      {"logical_xor",
       both([](auto x, auto y) { return (x != 0) != (y != 0); })},
      {"bitwise_not", integer([](int64_t x) { return ~x; })},
      {"bitwise_and", integer([](int64_t x, int64_t y) { return x & y; })},
      // As in PyTorch, a negative shift moves every bit out.
      {"bitwise_left_shift", integer([](int64_t x, int64_t y) {
         return y < 0 || y > 63 ? 0 : x << y;
       })},
      {"bitwise_right_shift", integer([](int64_t x, int64_t y) {
         return x >> (y < 0 || y > 63 ? 63 : y);
       })},
      {"bitwise_or", integer([](int64_t x, int64_t y) { return x | y; })},
      {"bitwise_xor", integer([](int64_t x, int64_t y) { return x ^ y; })},
  };
}

template <Activation kActivation>
void activate_all(int64_t count, const double* x, const double* /*y*/,
                  const double* /*z*/, double* result) {
  activate(kActivation, {x, static_cast<size_t>(count)}, result);
}

Table transcendentals() {
  const auto absolute = [](double, double, double) { return kLibrary; };
  return {
      {"exp",
       real([](double x) { return std::exp(x); }, kLibrary, scaled_argument)},
      {"exp2", real([](double x) { return std::exp2(x); }, kLibrary)},
      {"expm1",
       real([](double x) { return std::expm1(x); }, kLibrary, scaled_argument)},
      {"log", real([](double x) { return std::log(x); }, kLibrary)},
      {"log2", real([](double x) { return std::log2(x); }, kLibrary)},
      {"log10", real([](double x) { return std::log10(x); }, kLibrary)},
      {"log1p", real([](double x) { return std::log1p(x); }, kLibrary)},
      {"sin", real([](double x) { return std::sin(x); }, kLibrary)},
      {"cos", real([](double x) { return std::cos(x); }, kLibrary)},
      {"tan", real([](double x) { return std::tan(x); }, kLibrary)},
      {"asin", real([](double x) { return std::asin(x); }, kLibrary)},
      {"acos", real([](double x) { return std::acos(x); }, kLibrary)},
      {"atan", real([](double x) { return std::atan(x); }, kLibrary)},
      {"atan2",
       real([](double x, double y) { return std::atan2(x, y); }, kLibrary)},
      {"tanh", real([](double x) { return std::tanh(x); }, kLibrary)},
      // Vector versions compute 1 - p(x) * exp(-x * x), which cancels near 0.
      {"erf", real([](double x) { return std::erf(x); }, 0, absolute)},
      {"sigmoid", real([](double x) { return sigmoid(x); }, kLibrary,
                       [](double x, double y, double result) {
                         return x < 0 ? scaled_argument(x, y, result) : 0;
                       })},
      {"silu", real([](double x) { return gated(x, sigmoid(x)); }, 0,
                    activation_error)},
      {"gelu", real(
                   [](double x) {
                     return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2);
                   },
                   0, activation_error)},
      {"gelu_tanh",
       real([](double x) { return gelu_tanh(x); }, 0, activation_error)},
  };
}

const Table& all_functions() {
  static const Table table = [] {
    Table all = arithmetic();
    all.merge(exact_functions());
    all.merge(transcendentals());
    all.at("exp").loop = activate_all<Activation::kExp>;
    all.at("tanh").loop = activate_all<Activation::kTanh>;
    all.at("sigmoid").loop = activate_all<Activation::kSigmoid>;
    all.at("silu").loop = activate_all<Activation::kSilu>;
    all.at("gelu").loop = activate_all<Activation::kGelu>;
    all.at("gelu_tanh").loop = activate_all<Activation::kGeluTanh>;
    return all;
  }();
  return table;
}

}  // namespace

const Function* find_function(std::string_view name) {
  const auto found = all_functions().find(name);
  return found == all_functions().end() ? nullptr : &found->second;
}

std::vector<std::string_view> function_names() {
  std::vector<std::string_view> names;
  for (const auto& entry : all_functions()) names.emplace_back(entry.first);
  return names;
}

}  // namespace optape
