#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace optape {

// A licence to compute less precisely, which a budget honours once declared.
// The bits are stored on tapes.
enum class Setting : uint32_t {
  kTf32 = 1 << 0,
  kBf16Products = 1 << 1,
  kFp8Accumulator = 1 << 2,
  kSplitK16 = 1 << 3,
  kScores16 = 1 << 4,
  kFlushSubnormals = 1 << 5,
  kAccumulate16 = 1 << 6,
  kActivationsInt8 = 1 << 7,
  kActivationsFp8 = 1 << 8,
};

struct NamedSetting {
  Setting setting;
  std::string_view name;
};

inline constexpr std::array<NamedSetting, 9> kSettings = {{
    {Setting::kTf32, "tf32"},
    {Setting::kBf16Products, "bf16-products"},
    {Setting::kFp8Accumulator, "fp8-accumulator"},
    {Setting::kSplitK16, "split-k-16"},
    {Setting::kScores16, "scores-16"},
    {Setting::kFlushSubnormals, "flush-subnormals"},
    {Setting::kAccumulate16, "accumulate-16"},
    {Setting::kActivationsInt8, "activations-int8"},
    {Setting::kActivationsFp8, "activations-fp8"},
}};

// A set of settings.
struct Numerics {
  uint32_t bits = 0;

  // Throws UsageError for an unknown name.
  static Numerics parse(const std::vector<std::string>& names);
  std::vector<std::string> names() const;

  bool has(Setting setting) const {
    return (bits & static_cast<uint32_t>(setting)) != 0;
  }
  Numerics with(Setting setting) const {
    return {bits | static_cast<uint32_t>(setting)};
  }
  Numerics with(Numerics other) const { return {bits | other.bits}; }
};

}  // namespace optape
