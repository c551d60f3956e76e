#pragma once

#include <map>

#include "core/call.h"

namespace optape {

// The buffers that a call reads.
std::vector<uint64_t> buffers_read(const Call& call);

// Follows an infinity from the call that made it through the calls after it.
// Programs often compute both sides of a `where`, and throw one away.
class InfinityTrail {
 public:
  // So many computing calls are followed.
  static constexpr int64_t kLength = 64;

  explicit InfinityTrail(const Outcome& made);

  bool leads_to(const std::vector<uint64_t>& read) const;
  // The outputs must be loaded if the trail leads to the call.
  void follow(const std::string& op, const std::vector<uint64_t>& read,
              bool has_infinite_input, const Outcome& outcome);

  // It has gone into a sum, a NaN, or a finite value such as 1 / inf.
  bool has_taken_effect() const { return has_taken_effect_; }
  // Every tensor that it reached was read, and a selection ended each path.
  bool is_discarded() const;

 private:
  struct Carrier {
    int64_t elements = 0;
    bool is_integral = false;  // It holds what a cast made of the infinity.
    bool was_read = false;
  };

  void carry(const Outcome& outcome);

  std::map<uint64_t, Carrier> carriers_;  // By buffer.
  bool has_taken_effect_ = false;
};

}  // namespace optape
