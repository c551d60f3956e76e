#pragma once

#include "commands/command.h"
#include "sources/source.h"

namespace optape {

// The flags that say which calls a job runs.
class SourceFlags {
 public:
  virtual ~SourceFlags() = default;

  virtual void declare(Flags& flags) = 0;
  virtual std::unique_ptr<Source> open() const = 0;
  // Says what the source was, and how to run it again.
  virtual void name(Results& results) const = 0;
};

// The same commands as `replay` and `bench`, on other flags.
std::unique_ptr<Command> make_replay_of(std::unique_ptr<SourceFlags> source);
std::unique_ptr<Command> make_bench_of(std::unique_ptr<SourceFlags> source);

}  // namespace optape
