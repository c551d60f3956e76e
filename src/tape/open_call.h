#pragma once

#include <string>
#include <vector>

#include "core/text.h"
#include "core/work.h"
#include "tape/codec.h"

namespace optape {

// What the recorder remembers of a call while its kernel runs.
class OpenCall {
 public:
  explicit OpenCall(const Call& call);

  // Marks both calls as raced, if they are of different threads and one writes
  // memory that the other uses.
  void meet(OpenCall& other);

  // Takes a digest of each input as it was stored.
  void set_digests(std::vector<uint64_t> digests) {
    digests_ = std::move(digests);
  }

  // Compares the inputs of `call`, which have `digests` now, with those that
  // were stored. Each that changed, and was not declared as written, is a stray
  // write.
  void compare_inputs(const Call& call, const std::vector<uint64_t>& digests);

  // What goes on the tape. A stray write is the kernel's fault, unless another
  // thread or process may have made it.
  Observations conclude(const Outcome& outcome) const;

  int64_t number = -1;  // Negative until its inputs are on file.
  bool computes;
  bool assumes_inputs = false;
  WorkEstimate work;
  Observations observed;
  Words stray_writes;  // What changed, such as "its input `weight`".

 private:
  // From the first byte of an input to its last, with any gaps.
  struct Extent {
    uint64_t begin;
    uint64_t end;
    bool is_written;

    bool conflicts_with(const Extent& other) const {
      return (is_written || other.is_written) && begin < other.end &&
             other.begin < end;
    }
  };

  int64_t thread_;
  std::vector<Extent>
      extents_;  // Of each tensor among the arguments, in order.
  std::vector<uint64_t> digests_;
};

}  // namespace optape
