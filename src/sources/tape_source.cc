#include "sources/tape_source.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>

#include "core/error.h"
#include "core/stored_call.h"
#include "core/text.h"
#include "tape/element_cache.h"
#include "tape/folder.h"
#include "tape/journal.h"
#include "tape/stream_reader.h"

namespace optape {
namespace {

// How the program ended, as far as `optape run` saw it.
struct Ending {
  bool is_clean = true;
  bool is_crash = false;
  std::string text;
};

Ending ending_of(const Journal& journal) {
  if (journal.find(Event::kStarted) == nullptr ||
      journal.find(Event::kStopped) != nullptr)
    return {};
  const JournalEntry* exited = journal.find(Event::kExited);
  const JournalEntry* signalled = journal.find(Event::kSignalled);
  if (exited == nullptr && signalled == nullptr) {
    return {false, true,
            "`optape run` did not see the program end: it was killed, or is "
            "still running"};
  }
  if (exited != nullptr && exited->number == 0) return {};
  // A shell passes the signal that ended its child on as 128 + N.
  const int64_t signal =
      signalled != nullptr ? signalled->number : exited->number - 128;
  if (signalled == nullptr && (signal <= 0 || signal >= SIGRTMIN)) {
    return {false, false,
            fmt::format("the program exited with status {}", exited->number)};
  }
  const bool was_asked =
      signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  return {false, !was_asked,
          fmt::format("the program was ended by signal {} ({})", signal,
                      strsignal(static_cast<int>(signal)))};
}

class TapeSource : public Tape {
 public:
  TapeSource(const Path& folder, bool is_live)
      : journal_(read_journal(folder)), ending_(ending_of(journal_)) {
    for (const int64_t number : list_streams(folder)) {
      if (list_segments(stream_path(folder, number)).empty()) continue;
      const JournalEntry* closed = journal_.find(Event::kClosed, number);
      const int64_t known_calls = closed != nullptr ? closed->count : 0;
      streams_.push_back(
          {number, size_, boundary_count_, closed != nullptr,
           StreamReader(folder, number, known_calls, cache_, is_live)});
      const StreamReader& reader = streams_.back().reader;
      size_ += reader.end_call() - reader.first_call();
      boundary_count_ += reader.boundary_count();
    }
  }

  int64_t size() const override { return size_; }

  Call call(int64_t index) const override {
    const Stream& stream = *std::prev(
        std::ranges::upper_bound(streams_, index, {}, &Stream::first_index));
    const int64_t number =
        stream.reader.first_call() + index - stream.first_index;
    Call call = stream.reader.call(number);
    read_stored_fields(call);
    if (call.state == CallState::kUnfinished) {
      const std::string doubt = call.remark;
      explain_unfinished(stream, number, call);
      call.remark += doubt;
    }
    if (call.state == CallState::kThrew && !ending_.is_clean &&
        number + 1 == stream.reader.end_call()) {
      call.state = CallState::kUnfinished;
      call.remark = "the program ended after it threw " + call.remark;
    }
    return call;
  }

  std::optional<int64_t> find(std::string_view id) const override {
    const std::vector<std::string> parts = split(id, ':');
    const Stream* stream = find_stream(parse_integer(parts.front()));
    const int64_t number = parse_integer(parts.back()).value_or(-1);
    if (parts.size() != 2 || stream == nullptr ||
        number < stream->reader.first_call() ||
        number >= stream->reader.end_call()) {
      return std::nullopt;
    }
    return stream->first_index + number - stream->reader.first_call();
  }

  std::vector<Notice> notices() const override {
    std::vector<Notice> notices;
    if (!ending_.is_clean) notices.push_back({ending_.is_crash, ending_.text});
    for (const std::string& damage : journal_.damage) {
      notices.push_back({true, damage});
    }
    for (const JournalEntry& entry : journal_.entries) {
      if (entry.event == Event::kLoss || entry.event == Event::kNote ||
          entry.event == Event::kStopped) {
        notices.push_back({entry.event != Event::kNote, entry.text});
      }
      if (entry.event == Event::kClosed &&
          find_stream(entry.number) == nullptr) {
        notices.push_back(
            {true, fmt::format("stream {} is missing, with its {}",
                               entry.number, counted(entry.count, "call"))});
      }
    }
    for (const Stream& stream : streams_) add_notices(stream, notices);
    return notices;
  }

  Dropped dropped() const override {
    Dropped dropped;
    for (const Stream& stream : streams_) dropped += stream.reader.dropped();
    for (const JournalEntry& entry : journal_.entries) {
      const int64_t count = std::max<int64_t>(entry.count, 0);
      const double work = std::max(0.0, parse_real(entry.text).value_or(0));
      if (entry.event == Event::kUnjudged) dropped += {count, work};
      if (entry.event == Event::kPassed) dropped += {0, 0, count, work};
    }
    return dropped;
  }

  std::vector<Extent> extents() const override {
    std::vector<Extent> all;
    all.reserve(streams_.size());
    for (const Stream& stream : streams_) {
      all.push_back({stream.number, stream.first_index,
                     stream.reader.first_call(), stream.reader.end_call(),
                     stream.is_closed, stream.reader.info().rank.has_value()});
    }
    return all;
  }

  Dropped dropped_from(int64_t stream) const override {
    return find_stream(stream)->reader.dropped();
  }

  int64_t boundary_count() const override { return boundary_count_; }

  std::optional<Boundary> boundary(int64_t index) const override {
    const Stream& stream = *std::prev(
        std::ranges::upper_bound(streams_, index, {}, &Stream::first_boundary));
    try {
      Boundary found = stream.reader.boundary(index - stream.first_boundary);
      found.next_call += stream.first_index - stream.reader.first_call();
      return found;
    } catch (const DamagedData&) {
      return std::nullopt;
    }
  }

 private:
  struct Stream {
    int64_t number;
    int64_t first_index;
    int64_t first_boundary;
    bool is_closed;
    StreamReader reader;
  };

  const Stream* find_stream(std::optional<int64_t> number) const {
    const auto found = std::ranges::find_if(
        streams_,
        [&](const Stream& stream) { return stream.number == number; });
    return found == streams_.end() ? nullptr : &*found;
  }

  bool was_terminated(const Stream& stream) const {
    return journal_.find(Event::kTerminated, stream.reader.info().process) !=
           nullptr;
  }
  bool has_loss(const Stream& stream) const {
    return journal_.find(Event::kLoss, stream.number) != nullptr;
  }

  bool was_open_at_close(const Stream& stream, int64_t number) const {
    const std::string& calls =
        journal_.find(Event::kClosed, stream.number)->text;
    const std::string spaced =
        replace_all(replace_all(calls, "[", " "), "]", ",");
    return spaced.find(fmt::format(" {},", number)) != std::string::npos;
  }

  void explain_unfinished(const Stream& stream, int64_t number,
                          Call& call) const {
    if (stream.is_closed && !was_open_at_close(stream, number)) {
      call.state = CallState::kDamaged;
      call.remark = "the record of its end is missing";
    } else if (has_loss(stream)) {
      call.remark = "recording stopped before its outputs were written";
    } else if (ending_.is_clean && was_terminated(stream)) {
      call.state = CallState::kAbandoned;
      call.remark = "its daemon process was shut down while it ran";
    } else if (journal_.find(Event::kStopped) != nullptr && !stream.is_closed) {
      call.state = CallState::kAbandoned;
      call.remark = "--stop-on ended the program while it ran";
    } else if (ending_.is_clean && stream.is_closed) {
      call.state = CallState::kAbandoned;
      call.remark =
          "recording ended without its outputs: it ran in a background thread, "
          "or a signal handler raised";
    } else if (ending_.is_clean) {
      call.remark = "the call never returned";
    } else {
      call.remark = "the call never returned: " + ending_.text;
    }
  }

  void add_notices(const Stream& stream, std::vector<Notice>& notices) const {
    const StreamReader& reader = stream.reader;
    const std::string name = fmt::format("stream {} (process {})",
                                         stream.number, reader.info().process);
    for (const std::string& damage : reader.damage()) {
      notices.push_back({true, damage});
    }
    if (reader.first_call() > 0) {
      notices.push_back(
          {false, fmt::format("{}: dropped the oldest {} to stay within "
                              "--max-size or --keep-last",
                              name, counted(reader.first_call(), "call"))});
    }
    if (!stream.is_closed && !has_loss(stream) && !was_terminated(stream)) {
      // A launcher turns the crash of a rank into a plain failure status.
      const bool may_have_crashed =
          journal_.find(Event::kExited) != nullptr && !ending_.is_clean;
      notices.push_back(
          {may_have_crashed,
           fmt::format("{} stopped without closing, after {}", name,
                       counted(reader.end_call(), "call"))});
    }
  }

  Journal journal_;
  Ending ending_;
  ElementCache cache_;
  std::deque<Stream> streams_;
  int64_t size_ = 0;
  int64_t boundary_count_ = 0;
};

}  // namespace

std::unique_ptr<Tape> open_tape(const Path& folder, bool is_live) {
  require_tape(folder);
  return std::make_unique<TapeSource>(folder, is_live);
}

}  // namespace optape
