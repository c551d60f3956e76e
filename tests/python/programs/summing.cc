// Products that sum in their own type, in many orders, and some with a bug.

#include <algorithm>
#include <span>
#include <vector>

#include "../../../modules/elements.h"

namespace kernels {
namespace {

// The arithmetic of one type.
struct Adder {
  float (*round)(float);
  int64_t column;

  float in_turn(std::span<const float> terms) const {
    float sum = 0;
    for (const float term : terms) sum = round(sum + term);
    return sum;
  }
  float in_lanes(std::span<const float> terms, size_t count) const {
    std::vector<float> lanes(count);
    for (size_t p = 0; p < terms.size(); ++p)
      lanes[p % count] = round(lanes[p % count] + terms[p]);
    return in_turn(lanes);
  }
  float in_pairs(std::span<const float> terms) const {
    if (terms.size() == 1) return round(terms[0]);
    const size_t half = terms.size() / 2;
    return round(in_pairs(terms.first(half)) + in_pairs(terms.subspan(half)));
  }
};

using Terms = std::vector<float>;
using Summation = float (*)(const Adder&, Terms&);

template <Summation sum>
void product(TensorView a, TensorView b, TensorView out) {
  dispatch({a, b, out}, [&]<typename T>(T /*zero*/) {
    const int64_t k = a.size(1);
    const int64_t n = out.size(1);
    Terms terms(k);
    for (int64_t at = 0; at < out.numel(); ++at) {
      for (int64_t p = 0; p < k; ++p) {
        terms[p] = static_cast<float>(elements<T>(a)[at / n * k + p]) *
                   static_cast<float>(elements<T>(b)[p * n + at % n]);
      }
      const Adder adder{[](float x) { return static_cast<float>(T(x)); },
                        at % n};
      elements<T>(out)[at] = T(sum(adder, terms));
    }
  });
}

float forward(const Adder& adder, Terms& terms) { return adder.in_turn(terms); }

float backward(const Adder& adder, Terms& terms) {
  std::ranges::reverse(terms);
  return adder.in_turn(terms);
}

float unfused(const Adder& adder, Terms& terms) {
  for (float& term : terms) term = adder.round(term);
  return adder.in_turn(terms);
}

float two_lanes(const Adder& adder, Terms& terms) {
  return adder.in_lanes(terms, 2);
}
float many_lanes(const Adder& adder, Terms& terms) {
  return adder.in_lanes(terms, 32);
}
float pairwise(const Adder& adder, Terms& terms) {
  return adder.in_pairs(terms);
}

// A matrix unit rounds once for 16 terms.
float by_blocks(const Adder& adder, Terms& terms) {
  float sum = 0;
  for (size_t p = 0; p < terms.size(); ++p) {
    sum += terms[p];
    if (p % 16 == 15) sum = adder.round(sum);
  }
  return sum;
}

float drops_a_term(const Adder& adder, Terms& terms) {
  terms.back() = 0;
  return adder.in_turn(terms);
}

float repeats_a_block(const Adder& adder, Terms& terms) {
  std::copy_n(terms.begin(), 8, terms.begin() + 8);
  return adder.in_turn(terms);
}

float too_large(const Adder& adder, Terms& terms) {
  return 1.1F * adder.in_turn(terms);
}
float zeros(const Adder& /*adder*/, Terms& /*terms*/) { return 0; }
float slightly_off(const Adder& adder, Terms& terms) {
  return adder.in_turn(terms) + 0x1p-12F;
}

float hides_nan(const Adder& adder, Terms& terms) {
  const float sum = adder.in_turn(terms);
  return std::isnan(sum) ? 0 : sum;
}

float flushes(const Adder& adder, Terms& terms) {
  const float sum = adder.in_turn(terms);
  return std::isnormal(sum) || !std::isfinite(sum) ? sum : 0;
}

float one_column(const Adder& adder, Terms& terms) {
  return adder.column == 100 ? drops_a_term(adder, terms)
                             : adder.in_turn(terms);
}

}  // namespace
}  // namespace kernels

#define EXPORT(name) \
  TVM_FFI_DLL_EXPORT_TYPED_FUNC(name, kernels::product<kernels::name>)

// NOLINTBEGIN(misc-unused-parameters): in the macro
EXPORT(forward)
EXPORT(backward)
EXPORT(unfused)
EXPORT(two_lanes)
EXPORT(many_lanes)
EXPORT(pairwise)
EXPORT(by_blocks)
EXPORT(drops_a_term)
EXPORT(repeats_a_block)
EXPORT(too_large)
EXPORT(zeros)
EXPORT(slightly_off)
EXPORT(hides_nan)
EXPORT(flushes)
EXPORT(one_column)
// NOLINTEND(misc-unused-parameters)
