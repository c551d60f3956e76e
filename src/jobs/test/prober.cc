#include "jobs/test/prober.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "bindings/outputs.h"

namespace optape {
namespace {

using Status = ProbeResult::Status;

// A feature that has crashed the kernel so often is not tried again. A hang
// counts for all of them.
constexpr int64_t kMostCrashes = 3;

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         (a.numel() == 0 ||
          std::memcmp(a.contiguous().data(), b.contiguous().data(),
                      a.byte_count()) == 0);
}

// The first row of `whole`, if `alone` has the shape of that.
Tensor first_row_like(const Tensor& whole, const Tensor& alone) {
  const bool fits = whole.rank() > 0 && alone.rank() == whole.rank() &&
                    alone.dim(0) == 1 && whole.dim(0) > 1;
  return fits ? whole.narrow(0, 0, 1) : Tensor();
}

// The results of a backward call are gradients, in the order of their inputs.
void name_gradients(const Call& call, Judgement& judgement) {
  const Value* wanted = find_argument(call.arguments, kRequiresGrad);
  if (wanted == nullptr || find_argument(call.arguments, kUpstreams) == nullptr)
    return;
  const List& names = *wanted->get_if<List>();
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string result =
        names.size() == 1 ? "result" : fmt::format("result[{}]", i);
    const std::string gradient = *names[i].get_if<std::string>() + ".grad";
    judgement.reason = replace_all(judgement.reason, result, gradient);
    if (judgement.mismatch && judgement.mismatch->output == result)
      judgement.mismatch->output = gradient;
  }
}

double cost_of(const Call& call, const Trial& trial) {
  double cost = trial.judgement.operations.value_or(0) / 2e5 +
                static_cast<double>(trial.execution.interpreted_steps);
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    cost += static_cast<double>(element_count(tensor.shape)) / 1e4;
  });
  // A reference that loops in Python has a long graph.
  if (call.traced && call.traced->graph_text)
    cost += static_cast<double>(element_count(call.traced->graph_text->shape)) /
            1e3;
  return cost;
}

}  // namespace

Prober::Prober(Subject& subject, const InputMaker& maker, Axes found,
               double seconds)
    : axes(std::move(found)),
      subject_(subject),
      maker_(maker),
      seconds_(seconds) {}

Probe Prober::in_full(Probe probe) const {
  for (const Axis& axis : axes)
    probe = probe.with(axis.key(), axis.size_in(probe));
  return probe;
}

Probe Prober::example() const {
  Probe probe;
  for (const Axis& axis : axes) probe = probe.with(axis.key(), axis.example);
  return probe;
}

// The worker repeats the rows, and returns the outputs of the last repeat.
void Prober::tile(Call& call) {
  const Axis* axis = batch_axis();
  if (axis == nullptr)
    throw InvalidCall("the reference treats no first axis as a batch");
  Words tiled;
  int64_t largest = 1;
  for (const SizeSlot& member : axis->members) tiled.push_back(member.leaf);
  for_each_passed(call, [&](const std::string& name, const Value& leaf) {
    if (contains(tiled, name))
      largest =
          std::max(largest, element_count(leaf.get_if<TensorValue>()->shape));
  });
  // The gradient of any other input sums over all the repeats.
  Words wanted = subject_.differentiable;
  std::erase_if(
      wanted, [&](const std::string& name) { return !contains(tiled, name); });
  std::erase_if(call.arguments,
                [](const Argument& one) { return one.name == kRequiresGrad; });
  if (!wanted.empty())
    call.arguments.push_back({kRequiresGrad, words_as_value(wanted)});
  tiled.push_back(fmt::format("{}[0]", kUpstreams));
  call.arguments.push_back({"test.tiled", words_as_value(tiled)});
  call.arguments.push_back({"test.tiles", {(int64_t{1} << 31) / largest + 2}});
}

// Axes that have to grow together can make a tensor of any size.
bool Prober::is_too_large(const Probe& probe) const {
  const auto elements_in = [&](const Probe& one) {
    double total = 0;
    for (const auto& [name, shape] : maker_.shapes_for(axes, one))
      total +=
          std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
    return total;
  };
  return elements_in(probe) > std::max(0x1p22, 8 * elements_in(example()));
}

Call Prober::call_of(const Probe& probe) {
  Call call = maker_.forward_call(axes, probe);
  if (probe.at("size") == "huge") tile(call);
  if (probe.is_backward()) {
    if (find_argument(call.arguments, kRequiresGrad) == nullptr)
      throw InvalidCall("no input requires a gradient");
    // The forward pass shows what shapes the upstream gradients have.
    if (last_forward_.first != in_full(probe.forward()).text())
      try_again(probe.forward());
    call = maker_.backward_call(std::move(call), last_forward_.second, probe);
  }
  return subject_.with_reference(std::move(call));
}

std::pair<Call, Trial> Prober::try_again(const Probe& probe) {
  Call call = call_of(probe);
  Trial trial = subject_.run_kernel(call);
  name_gradients(call, trial.judgement);
  is_interpreted_ |= trial.execution.interpreted_steps > 0;
  if (!probe.is_backward())
    last_forward_ = {in_full(probe).text(), trial.execution.outcome};
  return {std::move(call), std::move(trial)};
}

double Prober::seconds_of(const Probe& probe) {
  const auto start = std::chrono::steady_clock::now();
  try_again(probe);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

void Prober::judge(const Probe& probe, ProbeResult& result) {
  auto [call, trial] = try_again(probe);
  // An earlier probe may have damaged the worker's memory, and gone unnoticed.
  if (trial.way == Trial::Way::kCrash) {
    trial = try_again(probe).second;
    has_stray_crash_ |= trial.way != Trial::Way::kCrash;
  }
  const bool is_example =
      in_full(probe.forward()).text() == example().text() &&
      probe.features.size() == probe.forward().features.size();
  result.cost = cost_of(call, trial);
  result.status = Status::kJudged;
  const bool has_wrong_values = trial.way == Trial::Way::kWrongValue ||
                                trial.way == Trial::Way::kNonFinite;
  if (trial.way == Trial::Way::kException && !is_example) {
    result.status = Status::kRefused;
    result.why = trial.judgement.reason;
  } else if (trial.judgement.verdict == Verdict::kError &&
             trial.way == Trial::Way::kUndecided && !is_example) {
    throw InvalidCall("{}", trial.judgement.reason);
  } else if (has_wrong_values && !is_example) {
    if (const std::string why = why_unfair(probe, call, trial); !why.empty())
      throw InvalidCall("{}", why);
    if (is_chance(probe, trial))
      throw InvalidCall("it was just outside its budget, as rounding may be");
  }
  if (has_wrong_values && is_at_kink(probe, call, trial)) {
    trial.judgement.verdict = Verdict::kSuspect;
    trial.judgement.reason =
        "at a kink or a tie it takes another slope than the reference: " +
        trial.judgement.reason;
  }
  result.way = trial.way;
  if (result.is_fatal()) trial.judgement.verdict = Verdict::kFail;
  result.symptom =
      fmt::format("{} {} {}", name_of(trial.judgement.verdict),
                  has_wrong_values ? "" : name_of(trial.way),
                  trial.way == Trial::Way::kFault ? trial.detail : "");
  result.result = CallResult::of(as_tried(call, trial));
  result.result.recorded = std::move(trial.judgement);
  result.result.weigh(call);
}

// A backward pass is tried only after its forward pass was found right.
bool Prober::has_sound_forward(const Probe& probe) {
  if (!probe.is_backward()) return true;
  const ProbeResult& forward = run(probe.forward());
  return forward.status == Status::kJudged && !forward.has_failed();
}

const ProbeResult& Prober::run(const Probe& probe) {
  const std::string text = in_full(probe).text();
  if (const auto known = by_text_.find(text); known != by_text_.end())
    return *known->second;
  ProbeResult result{in_full(probe)};
  Words keys;
  for (const auto& [key, value] : probe.features) {
    if (key != Probe::kPass && value != in_full({}).at(key))
      keys.push_back(key);
  }
  const auto is_spent = [&](const std::string& key) {
    return fatalities_[key] >= kMostCrashes;
  };
  const std::chrono::duration<double> spent =
      std::chrono::steady_clock::now() - start_;
  if (ends_at_failure &&
      std::ranges::any_of(results_, &ProbeResult::is_wrong)) {
    // It is not remembered, since explaining the failure may still need it.
    return skipped_ = result;
  }
  if (seconds_ > 0 && spent.count() > seconds_ && !results_.empty()) {
    result.why = "--max-time ran out";
  } else if (std::ranges::any_of(keys, is_spent)) {
    result.why = "others like it crashed or hung";
  } else if ((results_.empty() || !is_too_large(probe)) &&
             has_sound_forward(probe)) {
    try {
      judge(probe, result);
    } catch (const InvalidCall& error) {
      result.status = Status::kDropped;
      result.why = error.what();
    }
  }
  for (const std::string& key : result.is_fatal() ? keys : Words())
    fatalities_[key] += result.way == Trial::Way::kHang ? kMostCrashes : 1;
  result.result.probe = text;
  by_text_[text] = &results_.emplace_back(std::move(result));
  if (on_progress) on_progress(results_.size());
  return results_.back();
}

const Axis* Prober::batch_axis() {
  if (batch_axis_) return *batch_axis_;
  batch_axis_ = nullptr;
  const auto axis = std::ranges::find_if(axes, [](const Axis& one) {
    return one.base > 1 && one.step == 1 &&
           std::ranges::all_of(one.members, [](const SizeSlot& member) {
             return member.axis == 0 && member.factor == member.divisor;
           });
  });
  if (axis == axes.end() || !run({}).has_passed()) return nullptr;
  try {
    const auto [whole, trial] = try_again({});
    const Call alone = subject_.with_reference(
        cut(maker_.forward_call(axes, {}), axis->members, 0, 1, false));
    const bool is_by_row = std::ranges::equal(
        exact_outputs(whole, trial), exact_outputs(alone, trial),
        [](const Tensor& all, const Tensor& one) {
          const Tensor row = first_row_like(all, one);
          return row.defined() &&
                 has_same_bits(row.to(DType::kF32), one.to(DType::kF32));
        });
    if (is_by_row) batch_axis_ = &*axis;
  } catch (const InvalidCall&) {
    // The reference takes no single row.
  }
  return *batch_axis_;
}

Words Prober::variations() {
  Words notes;
  for (const Probe& probe : {Probe(), Probe().with(Probe::kPass, "backward")}) {
    if ((probe.is_backward() && subject_.differentiable.empty()) ||
        !run(probe).has_passed())
      break;
    if (!std::ranges::equal(outputs_in(try_again(probe).second),
                            outputs_in(try_again(probe).second), has_same_bits))
      notes.push_back(
          fmt::format("its {} vary between runs on the same inputs",
                      probe.is_backward() ? "gradients" : "results"));
  }
  const Axis* axis = notes.empty() ? batch_axis() : nullptr;
  if (axis == nullptr || !run(Probe().with(axis->key(), 1)).has_passed())
    return notes;
  const Trial alone = subject_.run_kernel(subject_.with_reference(
      cut(maker_.forward_call(axes, {}), axis->members, 0, 1, false)));
  if (!std::ranges::equal(outputs_in(try_again({}).second), outputs_in(alone),
                          [](const Tensor& all, const Tensor& one) {
                            return !first_row_like(all, one).defined() ||
                                   has_same_bits(first_row_like(all, one), one);
                          }))
    notes.emplace_back(
        "a row's results vary, within rounding, with the batch that it is in");
  return notes;
}

}  // namespace optape
