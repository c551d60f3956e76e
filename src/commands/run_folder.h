#pragma once

#include "commands/tool.h"
#include "core/file.h"

namespace optape {

// The output folder of `optape run`. Where it holds an earlier run, the new one
// is recorded beside that, and replaces it only if it has recorded something.
class RunFolder {
 public:
  // Throws UsageError if the folder cannot be used.
  RunFolder(Path folder, bool overwrites, const LogReader& logs);

  // The folder that holds the new run's `tape` and `trace` at present.
  const Path& place() const { return place_; }
  // Whether the earlier run is still the folder's own.
  bool keeps_earlier_run() const { return place_ != folder_; }

  // To be called when the program has ended.
  void replace_earlier_run();
  // Removes the new run, and the folder if it was made for that.
  void discard() const;

 private:
  bool has_recorded(const Path& run) const;
  void remove_run(const Path& folder) const;
  void promote_pending_run(const Path& folder) const;

  const LogReader& logs_;
  Path folder_;
  bool is_new_;
  Path place_;
};

}  // namespace optape
