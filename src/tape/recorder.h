#pragma once

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/boundary.h"
#include "core/call.h"
#include "core/file.h"
#include "tape/device_reader.h"
#include "tape/journal.h"
#include "tape/known_inputs.h"

namespace optape {

class OpenCall;
class Payload;

// Calls that are lost to a limit which the user did not choose fail the run.
struct RecorderLimits {
  int64_t max_size = 0;         // 0: 20 GiB, or less if the disk has less.
  int64_t max_tensor_size = 0;  // 0: 2 GiB.
  int64_t keep_last = 0;        // 0: all.
  bool is_keep_last_chosen = true;
};

// What a `max_size` of 0 stands for.
int64_t default_max_size(const Path& tape);

enum class InputHashing : uint8_t {
  kNow,
  // The caller keeps the inputs alive and unchanged until the call ends. Large
  // ones are taken to match their last stored copy, and are hashed on another
  // thread while the kernel runs, unless they are held.
  kInBackground,
};

// What the caller saw of a call while it ran.
struct Annotation {
  std::vector<std::string> stray_writes;  // Such as "the memory after `out`".
  std::string race;  // Why its tensors may have changed under it.
  Numerics numerics;
  bool is_concurrent = false;  // Another thread or process may have written.
};

// Puts the calls of one process on an existing tape, from any thread. The
// stream is made at the first call. A failure to write never reaches the
// program: recording stops, and the loss goes to stderr and the journal.
class Recorder {
 public:
  static constexpr int64_t kNotRecorded = -1;

  Recorder(Path tape, const RecorderLimits& limits);
  ~Recorder();

  // Returns once the inputs are on file, with a token for `end`.
  int64_t begin(const Call& call, InputHashing hashing = InputHashing::kNow);
  // Between `begin` and `end`: hashes the inputs again, to find those that
  // changed although the call does not declare them as written.
  void check_inputs(int64_t token, const Call& call);
  void annotate(int64_t token, const Annotation& annotation);
  void end(int64_t token, const Outcome& outcome, int64_t duration_ns,
           const std::optional<std::string>& exception = std::nullopt);

  // Lists a call that has returned, without data.
  void list(const Call& call, const Outcome& outcome, int64_t duration_ns);

  // One whose tensors exceed a limit is left out, which loses no call.
  void mark(const Boundary& boundary);

  // These are as in KnownInputs, and put what they find on the tape.
  Holding holding_of(const std::byte* elements, uint64_t storage) {
    return known_inputs_.holding_of(elements, storage);
  }
  void hold(uint64_t storage) { known_inputs_.hold(storage); }
  void release(uint64_t storage, bool is_readable);
  void confirm();

  // Call these two before any call begins.
  void read_devices_with(const DeviceFunctions& functions);
  // For calls that are copied from the tape of another process.
  void set_process(int64_t process) { process_ = process; }

  bool has_stopped();
  int64_t size();  // Of its files.
  // The id that the next call will have.
  std::string next_id();
  const Path& tape() const { return tape_; }

  void set_rank(int64_t rank);
  void note(const JournalEntry& entry);
  // Later calls are ignored. Returns the stream, if this closed one.
  std::optional<int64_t> close();

  // Stops as a crash would, so that open calls read as incomplete.
  void abandon();

  // A recorder for a forked child, whose copy of this one may hold a lock of a
  // thread that no longer exists and must not be used or destroyed.
  std::unique_ptr<Recorder> successor() const;

 private:
  struct PendingCheck;

  // Writes the call's inputs and returns its token. It returns nothing if an
  // input's last stored copy has been evicted, and the caller must then try
  // again with kNow.
  std::optional<int64_t> try_begin(const Call& call, InputHashing hashing,
                                   OpenCall& open);
  // Finishes any background check of the call's inputs, and returns the kind of
  // its end record. If the inputs had changed, it stores them again.
  RecordKind verify_inputs(int64_t call);
  template <typename Write>
  void write_or_stop(Write write);
  StreamWriter& writer();
  // Why the tensors of a record are not to be stored, or nothing.
  std::string omission_for(const Payload& payload);
  // The same, once it has read those that are on a device.
  std::string prepare(Payload& payload);
  // The caller holds the lock.
  void write_confirmation(int64_t end_call);
  // Null if the call is not open. The caller holds the lock.
  OpenCall* find_open(int64_t number);
  // Fails the run, once for each limit.
  void note_loss_to_default(size_t limit, const std::string& what_happened);
  void note_dropped_calls();

  const Path tape_;
  const RecorderLimits limits_;  // As they were given.
  const int64_t max_size_;
  std::mutex mutex_;
  int64_t process_;
  std::optional<int64_t> rank_;
  std::unique_ptr<StreamWriter> writer_;
  std::list<OpenCall> open_calls_;
  bool stopped_ = false;
  std::array<std::atomic<bool>, 2> has_noted_change_ = {};
  std::array<std::atomic<bool>, 3> has_noted_loss_ = {};
  KnownInputs known_inputs_;
  std::optional<DeviceReader> device_reader_;
  std::map<int64_t, std::unique_ptr<PendingCheck>> pending_checks_;
};

}  // namespace optape
