#include "bindings/aten/unwritten.h"

#include <algorithm>
#include <map>

#include "bindings/aten/aten.h"
#include "core/text.h"

namespace optape {
namespace {

using Places = std::map<std::string, Shape, std::less<>>;

// The state of the random generator and a mask for debugging, which attention
// writes only if it drops out.
const Places& results_for_dropout() {
  static const Places places = {
      {"_scaled_dot_product_flash_attention", {6, 7, 8}},
      {"_scaled_dot_product_cudnn_attention", {6, 7, 8}},
      {"_scaled_dot_product_fused_attention_overrideable", {6, 7, 8}},
      {"_scaled_dot_product_efficient_attention", {2, 3}},
      {"_cudnn_attention_forward", {6, 7, 8}},
      {"_flash_attention_forward", {2, 3, 4}},
      {"_efficient_attention_forward", {2, 3}}};
  return places;
}

// Workspaces, which have padding or entries that no step reaches.
const Places& workspaces() {
  static const Places places = {{"cudnn_batch_norm", {3}},
                                {"_batch_norm_with_update", {3}},
                                {"_batch_norm_with_update_functional", {3}},
                                {"_batch_norm_no_update", {3}},
                                {"_cudnn_rnn", {3}},
                                {"miopen_rnn", {3}},
                                {"mkldnn_rnn_layer", {3}},
                                {"_ctc_loss", {1}}};
  return places;
}

bool drops_out(const Call& call) {
  const Value* rate = find_argument(call.arguments, "dropout_p");
  const Tensor number = rate != nullptr ? elements_of(*rate) : Tensor();
  return number.defined() && number.numel() == 1 && number.at(0) != 0;
}

Tensor fetched(const TensorValue& tensor) {
  return tensor.data.defined() || !tensor.fetch ? tensor.data : tensor.fetch();
}

// A grouped product writes nothing beyond the end of its last group.
void clear_beyond_groups(const Call& call, TensorValue& result) {
  const auto tensor = [&](std::string_view name) {
    const Value* value = find_argument(call.arguments, name);
    return value != nullptr ? value->get_if<TensorValue>() : nullptr;
  };
  const TensorValue* self = tensor("self");
  const TensorValue* offsets = tensor("offs");
  if (self == nullptr || offsets == nullptr || result.shape.size() != 2) return;
  const auto cleared = [whole = result, offsets = *offsets,
                        axis = self->shape.size() == 2 ? 0 : 1] {
    const Tensor ends = fetched(offsets);
    Tensor values = fetched(whole);
    if (!ends.defined() || ends.numel() == 0 || !values.defined())
      return values;
    values = values.clone();
    const int64_t size = values.dim(axis);
    const int64_t end =
        std::clamp<int64_t>(ends.integer_at(ends.numel() - 1), 0, size);
    values.narrow(axis, end, size - end).copy_from(Tensor::scalar(0));
    return values;
  };
  result.digest = 0;
  if (result.data.defined()) result.data = cleared();
  if (result.fetch) result.fetch = cleared;
}

}  // namespace

Outcome without_unwritten(const Call& call, Outcome outcome) {
  if (!is_aten(call.op) || outcome.results.empty()) return outcome;
  const std::string name = aten_base_name(call.op);
  const auto drop = [&](const Places& places) {
    const auto found = places.find(name);
    if (found == places.end()) return;
    for (const int64_t place : found->second) {
      if (place < std::ssize(outcome.results)) outcome.results[place] = {};
    }
  };
  drop(workspaces());
  if (!drops_out(call)) drop(results_for_dropout());
  auto* first = outcome.results[0].get_if<TensorValue>();
  if (first != nullptr && name.find("grouped_mm") != std::string::npos)
    clear_beyond_groups(call, *first);
  return outcome;
}

Call without_unwritten(Call call) {
  if (!is_aten(call.op)) return call;
  call.outcome = without_unwritten(call, std::move(call.outcome));
  if (call.op.find("backward") == std::string::npos) return call;
  Words names = {"reserve", "reserveSpace", "reservedSpace", "log_alpha"};
  if (call.op.starts_with("aten.mkldnn_rnn")) names.emplace_back("workspace");
  if (!drops_out(call))
    append(names, {"philox_seed", "philox_offset", "rng_state", "unused"});
  for (Argument& argument : call.arguments) {
    if (contains(names, argument.name)) argument.value = {};
  }
  return call;
}

}  // namespace optape
