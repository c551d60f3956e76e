#pragma once

#include <memory>

#include "sources/source.h"

namespace optape {

// The calls of every stream of a tape, stream by stream. A call's id is
// "STREAM:NUMBER".
class Tape : public Source {
 public:
  // The calls of one stream that are on file.
  struct Extent {
    int64_t stream;
    int64_t first_index;  // That of `first_call` in the source.
    int64_t first_call;
    int64_t end_call;
    bool is_closed;
    bool has_rank;
  };

  virtual std::vector<Extent> extents() const = 0;
  virtual Dropped dropped_from(int64_t stream) const = 0;
};

// With `is_live` it can still read the calls that a running program drops.
std::unique_ptr<Tape> open_tape(const Path& folder, bool is_live = false);

}  // namespace optape
