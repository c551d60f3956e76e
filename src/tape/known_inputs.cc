#include "tape/known_inputs.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <utility>

namespace optape {
namespace {

// Of the grid and of a few elements. It shows most changes before the kernel
// starts.
uint64_t sample_of(const KnownInputs::Input& input) {
  std::array<uint64_t, 32> words{};
  const size_t step = (input.grid.total - sizeof words[0]) / (words.size() - 1);
  for (size_t i = 0; i < words.size(); ++i)
    std::memcpy(&words[i], input.elements + i * step, sizeof words[i]);
  return checksum(std::as_bytes(std::span(words)),
                  checksum(std::as_bytes(std::span(&input.grid, 1))));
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

bool KnownInputs::is_assumable(const Known& known) const {
  // Activations, and weights in training, are seldom read this often.
  constexpr int64_t kFewestRepeats = 7;
  return known.repeats >= kFewestRepeats &&
         !distrusted_.contains(known.input.storage);
}

KnownInputs::Expected KnownInputs::expected(const Input& input) {
  const uint64_t sample = sample_of(input);
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(input.elements);
  if (found == known_.end()) return {};
  Known& known = found->second;
  if (known.repeats < 1 || known.sample != sample ||
      known.input.storage != input.storage)
    return {};
  const bool is_trusted = is_assumable(known) && held_.contains(input.storage);
  // If the check fails, `learn` starts the count again.
  ++known.repeats;
  return {known.hashes, !is_trusted};
}

void KnownInputs::learn(const Input& input, const ChunkList& hashes) {
  constexpr size_t kMostKnown = 16384;
  constexpr int64_t kProbation = 64;
  const uint64_t sample = sample_of(input);
  const std::lock_guard lock(mutex_);
  if (known_.size() >= kMostKnown + held_.size()) {
    std::erase_if(known_, [this](const auto& entry) {
      return !held_.contains(entry.second.input.storage);
    });
  }
  Known& known = known_[input.elements];
  if (known.hashes == hashes && known.sample == sample &&
      known.input.storage == input.storage) {
    ++known.repeats;
    known.assumed_by.clear();
    return;
  }
  // It may be another view of the same, unchanged memory.
  settle(known, known.input.storage == input.storage);
  // What changes where the sample cannot see is not trusted again soon.
  known = {sample, hashes, known.sample == sample ? -kProbation : 0, input};
}

void KnownInputs::forget(const std::byte* elements) {
  const std::lock_guard lock(mutex_);
  if (auto entry = known_.extract(elements)) refute(entry.mapped());
}

Holding KnownInputs::holding_of(const std::byte* elements, uint64_t storage) {
  const std::lock_guard lock(mutex_);
  if (held_.contains(storage)) return Holding::kHeld;
  const auto found = known_.find(elements);
  return found != known_.end() && is_assumable(found->second) ? Holding::kWanted
                                                              : Holding::kNone;
}

void KnownInputs::hold(uint64_t storage) {
  const std::lock_guard lock(mutex_);
  held_.insert(storage);
}

void KnownInputs::release(uint64_t storage, bool is_readable) {
  const std::lock_guard lock(mutex_);
  held_.erase(storage);
  for (auto entry = known_.begin(); entry != known_.end();) {
    const bool is_released = entry->second.input.storage == storage;
    if (is_released) settle(entry->second, is_readable);
    entry = is_released ? known_.erase(entry) : std::next(entry);
  }
}

bool KnownInputs::assume(const std::byte* elements,
                         const ContentHash& first_chunk, int64_t call) {
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(elements);
  if (found == known_.end() || !is_assumable(found->second) ||
      !held_.contains(found->second.input.storage) ||
      found->second.hashes.front() != first_chunk)
    return false;
  found->second.assumed_by.push_back(call);
  return true;
}

void KnownInputs::confirm() {
  const std::lock_guard lock(mutex_);
  for (auto& [elements, known] : known_) settle(known, true);
}

void KnownInputs::settle(Known& known, bool is_readable) {
  if (known.assumed_by.empty()) return;
  bool is_unchanged = is_readable;
  size_t count = 0;
  known.input.grid.for_each([&](int64_t offset, int64_t size) {
    is_unchanged = is_unchanged &&
                   content_hash(Bytes(known.input.elements + offset, size)) ==
                       known.hashes[count++];
  });
  if (!is_unchanged) refute(known);
  known.assumed_by.clear();
}

void KnownInputs::refute(Known& known) {
  if (known.assumed_by.empty()) return;
  refuted_.insert(refuted_.end(), known.assumed_by.begin(),
                  known.assumed_by.end());
  distrusted_.insert(known.input.storage);
  known.repeats = 0;
}

Shape KnownInputs::take_refuted() {
  const std::lock_guard lock(mutex_);
  return std::exchange(refuted_, {});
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
