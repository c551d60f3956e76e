#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace optape {

// The sizes of one axis at which a bug shows.
struct SizeRule {
  enum class Kind : uint8_t { kAny, kNoMultiple, kMultiple, kNoPowerOfTwo };

  // The simplest rule that holds for `failing` and for the most other failures,
  // and for no pass. `fails` has the outcome at each size that was tried.
  static SizeRule infer(int64_t failing, const std::map<int64_t, bool>& fails);

  bool is_of_kind(int64_t size) const;
  bool holds(int64_t size) const {
    return size >= least && size <= most && is_of_kind(size);
  }
  // "is over 64 and no multiple of 32"
  std::string words() const;

  Kind kind = Kind::kAny;
  int64_t modulus = 1;
  int64_t least = 1;
  int64_t most = INT64_MAX;
};

}  // namespace optape
