#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/file.h"

// The journal holds the few facts that concern a tape as a whole. Its space is
// reserved in advance, so that a loss can still be written on a full disk.
//
//   line = checksum " " event " " number " " count " " text "\n"

namespace optape {

enum class Event : uint8_t {
  kStarted,     // `run` began. text: the program, without its arguments.
  kExited,      // number: the program's exit status.
  kSignalled,   // number: the signal that ended the program.
  kPython,      // text: an interpreter that imported PyTorch.
  kClosed,      // number: a stream; count: its calls; text: those still open.
  kTerminated,  // number: a daemon process that its parent ended.
  kLoss,        // number: a stream, or -1; text: why recording stopped.
  kNote,        // text: something that was not recorded, and the remedy.
  kStopped,     // text: why --stop-on ended the program.
  // For calls that --keep did not keep. count: the calls; text: their work.
  kPassed,
  kUnjudged,
};

struct JournalEntry {
  Event event;
  int64_t number = 0;
  int64_t count = 0;
  std::string text;
};

struct Journal {
  std::vector<JournalEntry> entries;
  std::vector<std::string> damage;

  const JournalEntry* find(Event event) const;
  const JournalEntry* find(Event event, int64_t number) const;
};

void create_journal(const Path& tape);
void append_to_journal(const Path& tape, const JournalEntry& entry);
Journal read_journal(const Path& tape);

// A command line may hold a key or a password, so a journal names programs
// without their arguments. Older tapes have them: read_journal leaves them out,
// and so does this text for a copy of the file.
std::string journal_without_arguments(const Path& tape);

}  // namespace optape
