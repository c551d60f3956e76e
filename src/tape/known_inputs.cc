#include "tape/known_inputs.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

namespace optape {
namespace {

// Of the layout, which decides the cut, and of a few elements. It shows most
// changes before the kernel starts.
uint64_t sample_of(const TensorValue& tensor, Bytes elements) {
  std::array<uint64_t, 32> words{};
  const size_t step = (elements.size() - sizeof words[0]) / (words.size() - 1);
  for (size_t i = 0; i < words.size(); ++i)
    std::memcpy(&words[i], &elements[i * step], sizeof words[i]);
  uint64_t sample = checksum(std::as_bytes(std::span(words)), elements.size());
  for (const Shape* part : {&tensor.shape, &tensor.strides})
    sample = checksum(std::as_bytes(std::span(*part)), sample);
  return sample;
}

uint64_t sample_of(const std::vector<Chunk>& chunks) {
  uint64_t sample = 0;
  for (const Chunk& chunk : chunks)
    sample = checksum(
        chunk.bytes.first(std::min<size_t>(chunk.bytes.size(), 16)), sample);
  return sample;
}

}  // namespace

struct KnownInputs::Check::Work {
  std::vector<Chunk> chunks;
  uint64_t sample = 0;
  std::atomic<size_t> taken = 0;
  std::atomic<size_t> done = 0;
  std::atomic<bool> differs = false;

  void run() {
    for (size_t i = taken++; i < chunks.size(); i = taken++) {
      if (!differs && content_hash(chunks[i].bytes) != chunks[i].hash)
        differs = true;
      ++done;
    }
  }
};

KnownInputs::Check::~Check() {
  if (!work_) return;
  work_->differs = true;
  holds();
}

bool KnownInputs::Check::holds() const {
  work_->run();
  while (work_->done < work_->chunks.size()) std::this_thread::yield();
  return !work_->differs;
}

bool KnownInputs::Check::was_overwritten() const {
  return sample_of(work_->chunks) != work_->sample;
}

KnownInputs::~KnownInputs() {
  if (const std::lock_guard lock(mutex_); helper_.joinable()) is_ending_ = true;
  has_work_.notify_one();
  if (helper_.joinable()) helper_.join();
}

ChunkList KnownInputs::expected_hashes(const TensorValue& tensor,
                                       Bytes elements) {
  const uint64_t sample = sample_of(tensor, elements);
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(elements.data());
  if (found == known_.end() || found->second.repeats < 1 ||
      found->second.sample != sample)
    return {};
  return found->second.hashes;
}

void KnownInputs::learn(const TensorValue& tensor, Bytes elements,
                        const ChunkList& hashes) {
  constexpr size_t kMostKnown = 16384;
  constexpr int64_t kProbation = 64;
  const uint64_t sample = sample_of(tensor, elements);
  const std::lock_guard lock(mutex_);
  if (known_.size() >= kMostKnown) known_.clear();
  Known& known = known_[elements.data()];
  if (known.hashes == hashes && known.sample == sample)
    ++known.repeats;
  else  // What changes where the sample cannot see is not trusted again soon.
    known = {sample, hashes, known.sample == sample ? -kProbation : 0};
}

void KnownInputs::forget(Bytes elements) {
  const std::lock_guard lock(mutex_);
  known_.erase(elements.data());
}

KnownInputs::Check KnownInputs::check(std::vector<Chunk> chunks) {
  auto work = std::make_shared<Check::Work>();
  work->sample = sample_of(chunks);
  work->chunks = std::move(chunks);
  std::unique_lock lock(mutex_);
  if (!helper_.joinable()) {
    // The program's signals are for its own threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      helper_ = std::thread([this] { help(); });
    } catch (const std::system_error&) {
      queue_.clear();  // `holds` does all the work then.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  queue_.push_back(work);
  lock.unlock();
  has_work_.notify_one();
  return Check(std::move(work));
}

void KnownInputs::help() {
  std::unique_lock lock(mutex_);
  for (;;) {
    has_work_.wait(lock, [this] { return is_ending_ || !queue_.empty(); });
    if (is_ending_) return;
    const std::shared_ptr<Check::Work> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work->run();
    lock.lock();
  }
}

}  // namespace optape
