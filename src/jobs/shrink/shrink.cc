#include "jobs/shrink/shrink.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <set>

#include "jobs/shrink/dimensions.h"
#include "jobs/shrink/simplifying.h"

// Sizes are tried from the smallest up. A failure is not monotonic in a size,
// and a try that passes is cheap, while a crash costs a new worker.

namespace optape {
namespace {

using Clock = std::chrono::steady_clock;

// Small sizes, those around the edges of tiles, and those that keep a
// remainder.
Shape ladder_below(int64_t size) {
  std::set<int64_t> sizes = {1, 2, 3, 4, 5, 6, 7, size - 1};
  for (int64_t tile = 8; tile < size; tile *= 2)
    sizes.insert({tile, tile + 1, tile + tile / 2, 2 * tile - 1, size % tile,
                  tile + size % tile});
  return {sizes.lower_bound(1), sizes.lower_bound(std::max<int64_t>(size, 1))};
}

// An engine, and the worker that it may use.
struct Bench {
  Bench(const std::string& name, const JudgingOptions& judging)
      : verifier(judging),
        engine(make_engine(name, verifier.engine_context())) {}
  Trial run(const Call& call) { return try_call(verifier, *engine, call); }

  Verifier verifier;
  std::unique_ptr<Engine> engine;
};

class Shrinker {
 public:
  Shrinker(Call call, const JudgingOptions& judging,
           const ShrinkOptions& options)
      : options_(options), patient_(options.engine, judging) {
    best_.call = for_variants(std::move(call));
    best_.trial = first_ = patient_.run(best_.call);
    best_.trials = 1;
    if (options.is_interrupted())
      throw Error("interrupted before the failure was reproduced");
    if (first_.way != Trial::Way::kHang) return;
    JudgingOptions hasty = judging;
    hasty.worker.timeout_seconds =
        std::min(judging.worker.timeout_seconds, 2.0);
    hasty_.emplace(options.engine, hasty);
  }

  Shrunk run() {
    if (!first_.has_failed()) return best_;
    Shrunk original = best_;
    validity_.emplace(patient_.verifier, best_.call);
    if (has_aliases(best_.call)) offer(without_aliases(best_.call));
    dimensions_ =
        validity_->dimensions_of(best_.call, [&] { return is_over(); });
    for (const Dimension& dimension : dimensions_)
      best_.sizes.push_back(
          {dimension.name, size_at(best_.call, dimension.slots), 0});
    const Offer offer_if_valid = [&](const Call& variant) {
      return !is_over() && validity_->accepts(variant) && offer(variant);
    };
    find_cure();
    cut_all();
    Words needs = drop_options(best_.call, offer_if_valid);
    simplify_layouts(best_.call, offer_if_valid);
    cut_all();
    append(needs, simplify_layouts(best_.call, offer_if_valid));
    learn_edges();
    append(needs, simplify_values(best_.call, offer_if_valid));
    // What was not tried for lack of time has taught nothing.
    for (const std::string& need : best_.stop.empty() ? needs : Words())
      best_.lessons.push_back("it needs " + need);
    if (best_.stop != kInterrupted && !confirm()) return original;
    list_sizes();
    return best_;
  }

 private:
  static constexpr const char* kInterrupted = "it was interrupted";

  bool is_costly() const {
    return first_.way == Trial::Way::kCrash || first_.way == Trial::Way::kHang;
  }

  bool is_over() {
    if (options_.is_interrupted())
      best_.stop = kInterrupted;
    else if (std::chrono::duration<double>(Clock::now() - start_).count() >
             options_.seconds)
      best_.stop = "--max-time ran out";
    return !best_.stop.empty();
  }

  // Ctrl-C also ends the worker, which would look like a crash.
  Trial attempt(const Call& call) {
    if (is_over()) return {};
    ++best_.trials;
    Trial trial = (hasty_ ? *hasty_ : patient_).run(call);
    return options_.is_interrupted() ? Trial() : trial;
  }

  bool offer(const Call& call) {
    Trial trial = attempt(call);
    if (!trial.fails_like(first_)) return false;
    best_.call = call;
    best_.trial = std::move(trial);
    ++successes_;
    if (options_.on_smaller) options_.on_smaller(call);
    return true;
  }

  bool offer_cut(size_t dimension, int64_t length, bool keeps_end) {
    const SizeSlots& slots = dimensions_[dimension].slots;
    const int64_t start = keeps_end ? size_at(best_.call, slots) - length : 0;
    if (is_over() ||
        !refused_.emplace(successes_, dimension, start, length).second)
      return false;
    const std::optional<Call> shorter =
        validity_->cut(best_.call, slots, start, length);
    if (!shorter) return false;
    const auto is_cured = [&](const SizeSlot& slot) {
      return std::ranges::count(cured_slots_, slot) > 0;
    };
    if (!twin_ || std::ranges::any_of(slots, is_cured)) return offer(*shorter);
    std::optional<Call> twin = validity_->cut(*twin_, slots, start, length);
    if ((twin && attempt(*twin).has_failed()) || !offer(*shorter)) return false;
    twin_ = std::move(twin);
    return true;
  }

  // A kernel may have a second bug that small sizes bring out. So this looks
  // for one change that makes the call pass. That twin is then cut along with
  // the call, and a cut that makes it fail has found the other bug.
  void find_cure() {
    Call plain = best_.call;
    bool has_strides = false;
    for_each_passed(plain, [&](const std::string&, Value& leaf) {
      auto* tensor = leaf.get_if<TensorValue>();
      if (tensor == nullptr || !tensor->data.defined() ||
          has_aliases(best_.call) ||
          tensor->strides == row_major_strides(tensor->shape))
        return;
      tensor->strides = row_major_strides(tensor->shape);
      set_elements(*tensor, Tensor(tensor->data));
      has_strides = true;
    });
    if (has_strides && attempt(plain).way == Trial::Way::kPass) {
      twin_ = plain;
      return;
    }
    for (const int64_t most : {int64_t{64}, int64_t{256}}) {
      for (const Dimension& dimension :
           is_costly() ? std::vector<Dimension>() : dimensions_) {
        const int64_t size = size_at(best_.call, dimension.slots);
        if (size < 3 || (most > 64 && size <= 128)) continue;
        const auto whole = static_cast<int64_t>(
            std::bit_floor(static_cast<uint64_t>(size - 1)));
        twin_ = validity_->cut(best_.call, dimension.slots, 0,
                               std::min(most, whole));
        cured_slots_ = dimension.slots;
        if (twin_ && attempt(*twin_).way == Trial::Way::kPass) return;
      }
    }
    twin_.reset();
  }

  void cut_one(size_t dimension, int64_t most, bool keeps_end) {
    const auto size = [&] {
      return size_at(best_.call, dimensions_[dimension].slots);
    };
    int64_t passing = 0;
    for (const int64_t length : ladder_below(size())) {
      if (length > most) return;
      if (offer_cut(dimension, length, keeps_end)) break;
      passing = length;
    }
    while (size() - passing > 1 && !is_over()) {
      const int64_t middle =
          passing +
          std::max<int64_t>(1, (size() - passing) / (is_costly() ? 32 : 2));
      if (!offer_cut(dimension, middle, keeps_end)) passing = middle;
    }
  }

  // Cheap cuts come first for every dimension, since they speed up the rest.
  void cut_all() {
    for (const int64_t most : {int64_t{2}, int64_t{33}}) {
      for (size_t i = 0; i < dimensions_.size(); ++i) cut_one(i, most, false);
    }
    for (int64_t before = -1; before != successes_ && !is_over();) {
      before = successes_;
      for (const bool keeps_end : {false, true}) {
        for (size_t i = 0; i < dimensions_.size(); ++i)
          cut_one(i, INT64_MAX, keeps_end);
      }
    }
  }

  void learn_edges() {
    for (const Dimension& dimension : dimensions_) {
      const int64_t size = size_at(best_.call, dimension.slots);
      const std::optional<Call> shorter =
          size > 1 ? validity_->cut(best_.call, dimension.slots, 0, size - 1)
                   : std::nullopt;
      if (shorter && attempt(*shorter).way == Trial::Way::kPass)
        best_.lessons.push_back(
            fmt::format("it fails at {0}={1}, passes at {0}={2}",
                        dimension.name, size, size - 1));
    }
  }

  // False if a hang was only a slow call.
  bool confirm() {
    if (hasty_)
      return successes_ == 0 || patient_.run(best_.call).fails_like(first_);
    if (is_costly()) return true;
    constexpr int kRuns = 3;
    int failures = 1;
    for (int i = 1; i < kRuns; ++i)
      failures += patient_.run(best_.call).fails_like(first_) ? 1 : 0;
    if (failures < kRuns && !options_.is_interrupted())
      best_.lessons.push_back(
          fmt::format("it failed in only {} of {} runs", failures, kRuns));
    return true;
  }

  void list_sizes() {
    for (size_t i = 0; i < dimensions_.size(); ++i)
      best_.sizes[i].after = size_at(best_.call, dimensions_[i].slots);
    // Sizes that are still equal are named once.
    for (size_t i = 0; i < dimensions_.size(); ++i) {
      for (size_t joint = 0; joint < i; ++joint) {
        if (best_.sizes[joint].after != 0 &&
            dimensions_[joint].name.find('=') == std::string::npos &&
            std::ranges::count(dimensions_[joint].slots,
                               dimensions_[i].slots[0]) > 0)
          best_.sizes[i].after = 0;
      }
    }
    Words seen;
    std::erase_if(best_.sizes, [&](const Shrunk::Size& size) {
      const bool is_dropped = size.after == 0 || contains(seen, size.name);
      if (!is_dropped) seen.push_back(size.name);
      return is_dropped;
    });
  }

  const ShrinkOptions& options_;
  const Clock::time_point start_ = Clock::now();
  Bench patient_;
  std::optional<Bench> hasty_;
  std::optional<Validity> validity_;
  std::vector<Dimension> dimensions_;
  std::optional<Call> twin_;
  SizeSlots cured_slots_;
  Trial first_;
  Shrunk best_;
  int64_t successes_ = 0;
  std::set<std::tuple<int64_t, size_t, int64_t, int64_t>> refused_;
};

}  // namespace

Shrunk shrink(Call call, const JudgingOptions& judging,
              const ShrinkOptions& options) {
  return Shrinker(std::move(call), judging, options).run();
}

}  // namespace optape
