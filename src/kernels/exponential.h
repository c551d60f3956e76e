#pragma once

#include <span>

namespace optape {

// Replaces each x by exp(x - shift), to about an ulp, and returns their sum.
double exponentiate(std::span<double> values, double shift);
float exponentiate(std::span<float> values, float shift);

}  // namespace optape
