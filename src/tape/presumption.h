#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "tape/stream_writer.h"

// Hashing a weight costs as much as multiplying by it. So a large input that
// has stayed the same is presumed to be so still, and is hashed on another
// thread while the kernel runs.

namespace optape {

// Thread-safe.
class Presumptions {
 public:
  static constexpr size_t kFewestBytes = 256 << 10;

  // A check that is under way. Once it is destroyed, nothing reads the chunks.
  class Check {
   public:
    struct Work;

    explicit Check(std::shared_ptr<Work> work) : work_(std::move(work)) {}
    Check(Check&&) = default;
    ~Check();

    // Helps to finish it. Whether every chunk has its hash.
    bool holds() const;
    // Whether a sample shows a write to the chunks since the check began.
    bool were_overwritten() const;

   private:
    std::shared_ptr<Work> work_;
  };

  ~Presumptions();

  // Nothing unless these elements have been the same of late, and a sample of
  // them still is.
  ChunkList presume(const TensorValue& tensor, Bytes elements);
  void learn(const TensorValue& tensor, Bytes elements,
             const ChunkList& hashes);
  // A kernel has written there.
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
