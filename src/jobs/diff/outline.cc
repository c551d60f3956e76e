#include "jobs/diff/outline.h"

#include <algorithm>
#include <array>
#include <map>

#include "bindings/aten/unwritten.h"
#include "core/error.h"
#include "core/text.h"
#include "jobs/diff/flow.h"
#include "jobs/diff/quantisation.h"
#include "jobs/selection.h"
#include "kernels/parallel.h"
#include "tape/hash.h"

namespace optape {
namespace {

struct Hash {
  uint64_t value = 1;

  void add(Bytes bytes) { value = checksum(bytes, value); }
  void add(std::string_view text) { add(bytes_of(text)); }
  void add(const Shape& shape) { add(std::as_bytes(std::span(shape))); }
  void add(uint64_t number) { add(std::as_bytes(std::span(&number, 1))); }
};

// False where that does not cover its elements.
bool add_content(const Value& leaf, Hash& hash) {
  const auto* tensor = leaf.get_if<TensorValue>();
  const auto* symbol = leaf.get_if<Symbol>();
  if (tensor == nullptr) {
    if (symbol == nullptr || symbol->kind != "device")
      hash.add(to_string(leaf));
    return true;
  }
  hash.add(static_cast<uint64_t>(tensor->dtype));
  hash.add(tensor->shape);
  hash.add(tensor->strides);
  for (const Selection& selection : tensor->region)
    hash.add(selection.positions);
  hash.add(tensor->digest);
  return tensor->digest != 0 || tensor->absent == TensorValue::kUnneeded;
}

bool is_copy(const Call& call, const TensorValue* input,
             const TensorValue* output) {
  return (call.op.starts_with("aten._to_copy.") ||
          call.op.starts_with("aten.clone.")) &&
         input != nullptr && output != nullptr &&
         (input->dtype == output->dtype ||
          (is_float(input->dtype) && is_float(output->dtype)));
}

Entry entry_of(const Call& call) {
  Entry entry;
  entry.step = call.origin.step;
  entry.elements = element_total(call);
  const std::string family = family_of(call.op);
  const bool has_aliases = family.find('.') == std::string::npos;
  Hash kind;
  Hash content;
  std::vector<const TensorValue*> inputs;
  bool is_known =
      call.role == Role::kCompute && call.state == CallState::kReturned;
  const auto add = [&](const Value& leaf) {
    is_known &= add_content(leaf, content);
  };
  content.add(call.op);
  for (const Argument& argument : call.arguments) {
    for_each_leaf(argument.value, add);
    for_each_leaf(argument.value, [&](const Value& leaf) {
      const auto* tensor = leaf.get_if<TensorValue>();
      if (tensor == nullptr || is_context(argument)) return;
      if (inputs.empty() || !has_aliases) kind.add(tensor->shape);
      inputs.push_back(tensor);
    });
  }
  entry.inputs = is_known ? content.value : 0;
  for (const Value& result : call.outcome.results) for_each_leaf(result, add);
  for (const Argument& write : call.outcome.writes)
    for_each_leaf(write.value, add);
  entry.whole = is_known ? content.value : 0;
  const TensorValue* output = nullptr;
  for_each_outcome_tensor(call.outcome, [&](const TensorValue& tensor) {
    if (output == nullptr) output = &tensor;
    if (call.op.starts_with("aten.lift_fresh") ||
        call.role == Role::kRandomFill ||
        std::ranges::count(inputs, tensor.storage, &TensorValue::storage) == 0)
      entry.renewed.push_back(tensor.storage);
  });
  Hash form;
  if (!inputs.empty()) form.add(inputs[0]->shape);
  if (output != nullptr) form.add(output->shape);
  entry.form = form.value;
  if (inputs.empty()) kind.add(form.value);
  kind.add(family);
  kind.add(plain_module(call.origin.site.module));
  entry.kind = kind.value;
  entry.is_copy = is_copy(call, inputs.empty() ? nullptr : inputs[0], output);
  entry.reads_codes =
      is_named_as_quantised(call.op) ||
      std::ranges::any_of(inputs, [](const TensorValue* input) {
        return holds_codes(input->dtype) && input->shape.size() > 1;
      });
  entry.is_elementwise =
      output != nullptr &&
      std::ranges::any_of(inputs, [&](const TensorValue* input) {
        return input->shape == output->shape;
      });
  return entry;
}

void add_place(const Call& call, Entry& entry) {
  const Site& site = call.origin.site;
  entry.work = work_of(call);
  entry.numerics = call.numerics;
  entry.is_product = entry.work > 2 * static_cast<double>(entry.elements);
  entry.is_elementwise &= !entry.is_product;
  entry.is_backward = !site.backward.empty();
  // On a GPU, autograd has a thread of its own, for which the main one waits.
  entry.is_in_background =
      call.origin.thread != call.origin.process && !entry.is_backward;
  entry.is_envelope =
      call.traced
          ? call.traced->kind == TracedReference::Kind::kDerivative
          : call.role == Role::kOpaque && call.op.ends_with(".backward");
  if (!site.module.empty())
    entry.module = checksum(bytes_of(plain_module(site.module)), 1) | 1;
}

struct Scanned {
  Entry entry;
  Accesses accesses;
  int64_t process = 0;
  int64_t thread = 0;
  std::optional<int64_t> rank;
  bool is_skipped = false;
  bool is_collective = false;
};

Scanned scanned(const Source& source, int64_t index) {
  const Call call = without_unwritten(source.call(index));
  Scanned one{entry_of(call),
              {},
              call.origin.process,
              call.origin.thread,
              call.origin.rank,
              is_skipped(call),
              call.role == Role::kCollective};
  one.entry.index = index;
  if (one.is_skipped) return one;
  add_place(call, one.entry);
  if (!one.entry.is_envelope) one.accesses = accesses_of(call);
  return one;
}

}  // namespace

std::string family_of(const std::string& op) {
  if (!op.starts_with("aten.")) return op + ".";
  std::string base = op.substr(0, op.find('.', 5));
  for (const char* family : {"attention", "convolution", "batch_norm"}) {
    if (base.find(family) != std::string::npos)
      return family +
             std::string(base.ends_with("backward") ? " backward" : "");
  }
  return base;
}

std::string plain_module(const std::string& path) {
  Words parts = split(path, '.');
  std::erase_if(parts, [](const std::string& part) {
    return part == "module" || part == "_orig_mod" ||
           part.ends_with("_wrapped_module");
  });
  return join(parts, ".");
}

int64_t end_of(const TensorValue& tensor) {
  int64_t end = tensor.offset + 1;
  for (size_t axis = 0;
       axis < std::min(tensor.shape.size(), tensor.strides.size()); ++axis)
    end += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return end;
}

Arguments tensors_read_by(const Call& call) {
  Arguments tensors;
  for (const Argument& argument : call.arguments) {
    for (Argument& leaf : leaves_of(argument)) {
      if (leaf.value.get_if<TensorValue>() != nullptr)
        tensors.push_back(std::move(leaf));
    }
  }
  return tensors;
}

Call Outline::call(int64_t entry) const {
  return source->call(entries.at(entry).index);
}

TensorValue Outline::tensor(int64_t write) const {
  const Write& own = writes.at(write);
  const Arguments all =
      own.is_mark ? source->boundary(own.owner).value_or(Boundary()).tensors
                  : call(own.owner).outcome.outputs();
  if (own.leaf >= std::ssize(all) ||
      all[own.leaf].value.get_if<TensorValue>() == nullptr)
    throw DamagedData("a record changed while it was read");
  return *all[own.leaf].value.get_if<TensorValue>();
}

int64_t Outline::unmarked(int64_t write) const {
  while (write != kNothing && writes[write].is_mark)
    write = writes[write].previous;
  return write;
}

std::vector<Outline> outlines_of(const Source& source) {
  constexpr int64_t kBatch = 1 << 14;
  const auto collectives = std::make_shared<const Collectives>(source);
  std::vector<Outline> outlines;
  std::map<std::pair<int64_t, std::optional<int64_t>>, std::pair<size_t, Flow>>
      processes;
  const auto process = [&](int64_t id, std::optional<int64_t> rank) {
    const auto [found, is_new] =
        processes.try_emplace({id, rank}, outlines.size(), Flow());
    if (is_new) outlines.push_back({&source, collectives, rank, {}, {}, {}});
    return std::pair(&outlines[found->second.first], &found->second.second);
  };
  int64_t boundaries = 0;
  std::optional<Boundary> next;
  const auto add_boundaries_before = [&](int64_t call) {
    for (; boundaries < source.boundary_count(); ++boundaries, next.reset()) {
      if (!next) next = source.boundary(boundaries);
      if (!next) continue;
      if (next->next_call > call) return;
      const auto [outline, flow] = process(next->process, next->rank);
      flow->add(*next, boundaries, *outline);
    }
  };
  std::vector<uint64_t> renewed;
  for (int64_t first = 0; first < source.size(); first += kBatch) {
    std::vector<Scanned> batch(std::min(kBatch, source.size() - first));
    parallel_for(std::ssize(batch), 256, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        batch[i] = scanned(source, first + i);
    });
    for (Scanned& one : batch) {
      add_boundaries_before(one.entry.index);
      std::ranges::copy(one.entry.renewed, std::back_inserter(renewed));
      const auto [outline, flow] = process(one.process, one.rank);
      if (one.is_skipped) continue;
      one.entry.renewed = std::exchange(renewed, {});
      outline->has_collectives |= one.is_collective;
      outline->entries.push_back(std::move(one.entry));
      flow->add(one.accesses, one.thread, *outline);
    }
  }
  add_boundaries_before(INT64_MAX);
  std::ranges::stable_sort(outlines, {}, [](const Outline& outline) {
    return outline.rank.value_or(0);
  });
  return outlines;
}

}  // namespace optape
