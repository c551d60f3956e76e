#pragma once

#include <unordered_map>

#include "jobs/diff/outline.h"

// Works out which call made each tensor, from the buffers that they lie in.

namespace optape {

struct Access {
  uint64_t storage = 0;  // 0 if the tensor is not on record.
  bool is_in_place = false;
  int64_t end = 0;  // Of its bytes in the buffer.
  Write write;
};

struct Accesses {
  std::vector<Access> reads;
  std::vector<Access> writes;
};

Accesses accesses_of(const Call& call);

// Takes the calls and boundaries of one process, in order.
class Flow {
 public:
  // For the outline's last entry.
  void add(const Accesses& accesses, int64_t thread, Outline& outline);
  void add(const Boundary& boundary, int64_t index, Outline& outline);

 private:
  int64_t last_write(const Access& read, Outline& outline);
  int64_t append(Access access, Outline& outline);

  std::unordered_map<uint64_t, int64_t> last_writes_;  // By buffer.
  std::unordered_map<int64_t, int64_t> running_;       // By thread.
  std::unordered_map<int64_t, int64_t> module_calls_;  // By recorded number.
};

}  // namespace optape
