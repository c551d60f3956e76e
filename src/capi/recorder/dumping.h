#pragma once

#include "core/text.h"
#include "tape/recorder.h"

namespace optape {

// Where the environment wants a library's calls: on the tape of `optape run`,
// or on that of OPTAPE_LOGLEVEL=10.
struct Dumping {
  Path tape;
  RecorderLimits limits;
  Words include;
  Words exclude;
  bool exports = false;  // As dump folders too.

  // Nothing where it wants none. Makes the tape if need be. Throws Error for a
  // variable that is not valid.
  static std::optional<Dumping> from_environment();

  // By the globs, which may match "f", "Class.f" or the whole op.
  bool selects(const Call& call) const;
};

// A helper process that writes this process's calls as dump folders once it has
// ended. It has to outlive the program, since dumps matter most after a crash.
class DumpExporter {
 public:
  explicit DumpExporter(const Path& tape);
  DumpExporter(const DumpExporter&) = delete;
  DumpExporter& operator=(const DumpExporter&) = delete;
  ~DumpExporter();

  // Has it write them now, and waits for that. Throws Error if it could not.
  void finish() const;

 private:
  Path tape_;
  int socket_ = -1;
};

// OPTAPE_LOGLEVEL. Throws Error if it is no level.
int64_t log_level();

}  // namespace optape
