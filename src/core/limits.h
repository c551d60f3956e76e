#pragma once

#include <cstdint>
#include <string_view>

// What a file from a stranger may ask for. docs/limits.md lists these.

namespace optape {

inline constexpr int64_t kMostAxes = 128;
inline constexpr int64_t kDeepestJson = 200;
inline constexpr int64_t kLongestHeader = int64_t{32} << 20;
inline constexpr int64_t kMostTensorsInFile = 250'000;
inline constexpr int64_t kLongestTensorName = 1024;

// Throws Error for JSON that nests too deeply to be copied or printed.
void require_shallow_json(std::string_view text);

}  // namespace optape
