#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "tape/layout.h"
#include "tape/stream_writer.h"

// Hashing a weight costs as much as multiplying by it. So a large input that
// has not changed in its last few calls is taken to be unchanged again. Another
// thread checks that while the kernel runs. If the hook holds the tensor's
// memory, it is not read at all until it is confirmed.

namespace optape {

enum class Holding : uint8_t { kNone, kWanted, kHeld };

// Thread-safe.
class KnownInputs {
 public:
  static constexpr int64_t kFewestBytes = 256 << 10;

  // A check that is under way. Once it is destroyed, nothing reads the chunks.
  class Check {
   public:
    struct Work;

    explicit Check(std::shared_ptr<Work> work) : work_(std::move(work)) {}
    Check(Check&&) = default;
    ~Check();

    // Joins in the hashing, and returns whether every chunk matched.
    bool holds() const;
    // Whether a sample shows a write to the chunks since the check began.
    bool was_overwritten() const;

   private:
    std::shared_ptr<Work> work_;
  };

  ~KnownInputs();

  // The elements of a tensor, in the buffer that starts at `storage`.
  struct Input {
    const std::byte* elements;
    ChunkGrid grid;
    uint64_t storage;
  };
  struct Expected {
    // Those of recent calls. Empty if the elements have changed lately, or if a
    // sample of them differs now.
    ChunkList hashes;
    bool needs_check = true;
  };

  Expected expected(const Input& input);
  void learn(const Input& input, const ChunkList& hashes);
  // Called when a kernel has written to these elements.
  void forget(const std::byte* elements);

  Check check(std::vector<Chunk> chunks);

  Holding holding_of(const std::byte* elements, uint64_t storage);
  // The caller keeps this buffer allocated, and releases it before any write
  // that it knows of.
  void hold(uint64_t storage);
  // If the buffer can no longer be read, what was assumed of it is refuted.
  void release(uint64_t storage, bool is_readable);
  // Notes that a call takes held elements on trust. False if they have been
  // released or have changed since they were expected.
  bool assume(const std::byte* elements, const ContentHash& first_chunk,
              int64_t call);
  // Reads all that was assumed since it was last read.
  void confirm();
  // The calls whose assumption has proved wrong, each once.
  Shape take_refuted();

 private:
  struct Known {
    uint64_t sample = 0;
    ChunkList hashes;
    int64_t repeats = 0;
    Input input = {};
    Shape assumed_by = {};
  };

  bool is_assumable(const Known& known) const;
  void settle(Known& known, bool is_readable);
  void refute(Known& known);
  void help();

  std::mutex mutex_;
  std::unordered_map<const std::byte*, Known> known_;
  std::unordered_set<uint64_t> held_;
  // Buffers that have been written where the hook could not see it.
  std::unordered_set<uint64_t> distrusted_;
  Shape refuted_;
  std::deque<std::shared_ptr<Check::Work>> queue_;
  std::condition_variable has_work_;
  bool is_ending_ = false;
  std::thread helper_;
};

}  // namespace optape
