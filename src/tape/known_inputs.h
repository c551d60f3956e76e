#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "tape/stream_writer.h"

// Hashing a weight costs as much as multiplying by it. So a large input that
// has not changed in its last few calls is assumed to be unchanged again, and
// another thread checks that while the kernel runs.

namespace optape {

// Thread-safe.
class KnownInputs {
 public:
  static constexpr size_t kFewestBytes = 256 << 10;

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

  // The hashes that these elements had in recent calls. Empty if they have
  // changed lately, or if a sample of them differs now.
  ChunkList expected_hashes(const TensorValue& tensor, Bytes elements);
  void learn(const TensorValue& tensor, Bytes elements,
             const ChunkList& hashes);
  // Called when a kernel has written to these elements.
  void forget(Bytes elements);

  Check check(std::vector<Chunk> chunks);

 private:
  struct Known {
    uint64_t sample = 0;
    ChunkList hashes;
    int64_t repeats = 0;
  };

  void help();

  std::mutex mutex_;
  std::unordered_map<const std::byte*, Known> known_;
  std::deque<std::shared_ptr<Check::Work>> queue_;
  std::condition_variable has_work_;
  bool is_ending_ = false;
  std::thread helper_;
};

}  // namespace optape
