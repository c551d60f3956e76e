#pragma once

#include <map>

#include "sources/tape_source.h"
#include "tape/recorder.h"

namespace optape {

// The tape of `run --keep failures`: copies of the calls that deserve a look.
class KeptTape {
 public:
  // `window` is the tape that the program records to.
  KeptTape(Path window, int64_t max_size);

  // Whether there is room for another call like this one. If not, it is
  // counted for a note.
  bool admits(const CallResult& result);
  // Returns the copy's id, or nothing if the call is damaged.
  std::string copy(Call call, int64_t stream);
  // For a failure that the copy of its call could not show again.
  void note_failure(const std::string& text) const;
  void close(int64_t stream);

  // Takes the place of the window, with its journal.
  void replace_window(const Dropped& not_kept);

 private:
  Path window_;
  Path folder_;
  int64_t max_size_;
  int64_t size_ = 0;
  std::map<int64_t, std::unique_ptr<Recorder>> recorders_;
  std::map<std::string, int64_t> group_sizes_;
  std::map<std::string, int64_t> left_out_;  // By verdict and operator.
};

}  // namespace optape
