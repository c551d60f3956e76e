#include "oracle/node.h"

#include <algorithm>

#include "bindings/aten/aten.h"
#include "bindings/aten/cuda_rules.h"
#include "bindings/aten/fallback_rules.h"
#include "core/error.h"
#include "oracle/rules.h"
#include "oracle/walk.h"

namespace optape {
namespace {

constexpr int kDeepestDecomposition = 4;

DType widened(DType dtype) {
  if (is_complex(dtype)) return DType::kC128;
  return is_float(dtype) ? DType::kF64 : dtype;
}

// The type in which the node stores its main result.
DType storage_of(const ResultTypes& dtypes) {
  std::optional<DType> first;
  for (const std::optional<DType>& dtype : dtypes) {
    if (dtype && !is_integral(*dtype)) return *dtype;
    if (!first) first = dtype;
  }
  return first.value_or(DType::kF32);
}

class NodeEvaluation {
 public:
  NodeEvaluation(const Call& call, const ResultTypes& dtypes, GraphRun& run,
                 int depth)
      : call_(call),
        dtypes_(dtypes),
        run_(run),
        depth_(depth),
        math_(run, storage_of(dtypes)),
        has_complex_(is_complex(storage_of(dtypes))) {
    for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
      has_complex_ |= is_complex(tensor.dtype);
      has_float_input_ |= !is_integral(tensor.dtype) && tensor.data.defined();
      for (const int64_t size : tensor.shape)
        longest_axis_ = std::max(longest_axis_, size);
    });
  }

  Tensors evaluate() {
    for (const auto way :
         {&NodeEvaluation::by_parts, &NodeEvaluation::by_real_parts,
          &NodeEvaluation::by_rule, &NodeEvaluation::by_binding,
          &NodeEvaluation::by_decomposition}) {
      try {
        if (std::optional<Tensors> results = (this->*way)()) return *results;
      } catch (const Unsupported& error) {
        if (refusal_.empty()) refusal_ = error.what();
      }
    }
    return by_pytorch();
  }

 private:
  std::optional<Tensors> by_parts() {
    const std::vector<Call> parts =
        is_aten(call_.op) ? split_foreach(call_) : std::vector<Call>();
    if (parts.empty() || parts.size() != dtypes_.size()) return std::nullopt;
    Tensors results;
    for (size_t i = 0; i < parts.size(); ++i) {
      // A part has no overload by which PyTorch could run it.
      NodeEvaluation part(parts[i], {dtypes_[i]}, run_, depth_);
      std::optional<Tensors> own = part.by_rule();
      if (!own) own = part.by_binding();
      if (!own) return std::nullopt;
      results.push_back(own->at(0));
    }
    return results;
  }

  // These treat the two halves of a complex number as two real numbers.
  std::optional<Tensors> by_real_parts() {
    if (!has_complex_ || !is_one_of(call_, {"neg", "add", "sub"}))
      return std::nullopt;
    Call halves = call_;
    for (Argument& argument : halves.arguments) {
      const Tensor x = elements_of(argument.value);
      const bool is_operand = argument.name != "alpha";
      if (!x.defined() || is_complex(x.dtype()) != is_operand)
        return std::nullopt;
      if (is_operand) argument.value = {TensorValue::of(x.as_real())};
    }
    const std::optional<Tensors> results =
        NodeEvaluation(halves, {real_part(storage_of(dtypes_))}, run_, depth_)
            .by_rule();
    if (!results) return std::nullopt;
    const Tensor whole = results->at(0).to(DType::kF64);
    return Tensors{
        whole.reinterpret(DType::kC128, slice(whole.shape(), 0, -1))};
  }

  std::optional<Tensors> by_rule() {
    const Rule* rule = find_rule(call_.op);
    if (rule == nullptr ||
        (has_complex_ && rule->kind < Rule::Kind::kMovement) ||
        (rule->kind == Rule::Kind::kArithmetic && !is_float(math_.storage())))
      return std::nullopt;
    const NodeCall node(call_, math_);
    Tensors results;
    for (const Real& result : rule->evaluate(node))
      results.push_back(result.value);
    node.ignore(
        {"device", "layout", "memory_format", "non_blocking", "pin_memory"});
    for (const std::string& name : call_.written) node.ignore({name});
    node.require_all_read();
    // Arithmetic has rounded each step to the working precision already.
    if (rule->kind == Rule::Kind::kAnyType ||
        (rule->kind == Rule::Kind::kArithmetic &&
         is_narrow_float(math_.storage())))
      store(results);
    return results;
  }

  std::optional<Tensors> by_binding() {
    if (!is_aten(call_.op) || has_complex_) return std::nullopt;
    // These only copy from one tensor, which may be huge, so it keeps its type.
    const bool only_reads =
        is_one_of(call_, {"embedding", "gather", "index", "index_select",
                          "_unsafe_index", "take"}) &&
        call_.written.empty();
    Call wide = only_reads ? call_ : in_float64(call_);
    wide.outcome.results = {
        {TensorValue::without_elements(widened(math_.storage()), {})}};
    Estimates estimates = lower_aten(wide, {}, {});
    const bool is_exact = std::ranges::all_of(
        estimates, [](const Estimate& one) { return one.budget.is_exact(); });
    if (!is_exact && run_.noise) estimates = lower_aten(blurred(wide), {}, {});
    Tensors results;
    for (const Estimate& estimate : estimates) {
      const bool is_whole =
          estimate.value.defined() && is_integral(estimate.dtype);
      results.push_back(is_whole ? estimate.value.to(estimate.dtype)
                                 : estimate.value);
    }
    if (!is_exact) blur(results);
    if (!is_exact || !has_float_input_ || !is_float(math_.storage()) ||
        is_one_of(call_, {"fill", "full_like", "new_full", "constant_pad_nd"}))
      store(results);
    return results;
  }

  std::optional<Tensors> by_decomposition() {
    OperatorLibrary* library = run_.conditions.library;
    if (library == nullptr || has_complex_ || !is_aten(call_.op) ||
        depth_ >= kDeepestDecomposition || !fallback_obstacle(call_).empty())
      return std::nullopt;
    const Graph* graph = library->decompose(call_);
    if (graph == nullptr) return std::nullopt;
    Tensors results;
    try {
      results = evaluate_outputs(*graph, call_.arguments, run_, depth_ + 1);
    } catch (const InvalidCall& error) {
      throw Unsupported("its decomposition fails: {}", error.what());
    }
    if (stored_additions(results) > 0) blur(results);
    return results;
  }

  Tensors by_pytorch() {
    const std::string why = fallback_obstacle(call_);
    if (!why.empty())
      throw Unsupported("a run of {} in float64 is no reference: {}", call_.op,
                        why);
    if (run_.conditions.library == nullptr || call_.op.starts_with("optape."))
      throw Unsupported("the oracle does not model {} ({})", call_.op,
                        refusal_);
    run_.has_run_pytorch = true;
    Tensors results = run_.conditions.library->run(blurred(in_float64(call_)));
    blur(results);
    store(results);
    return results;
  }

  int64_t stored_additions(const Tensors& results) const {
    // Each repeat of an index adds to the stored element.
    if (is_one_of(call_, {"index_put", "_index_put_impl", "_unsafe_index_put",
                          "index_add", "scatter_add"})) {
      int64_t repeats = 0;
      for_each_tensor(call_.arguments, [&](const TensorValue& tensor) {
        if (is_integral(tensor.dtype) && tensor.data.defined())
          repeats = std::max(repeats, most_repeats(tensor.data));
      });
      return repeats;
    }
    return run_.conditions.is_on_cuda() && !results.empty() &&
                   results[0].defined()
               ? stored_additions_on_cuda(call_, results[0].numel())
               : 0;
  }

  // Applies `change` to each element of a float or complex result.
  template <typename Change>
  static Tensor changed(const Tensor& x, const Change& change) {
    if (!x.defined() || widened(x.dtype()) != x.dtype() ||
        is_integral(x.dtype()) || is_packed(x.dtype()))
      return x;
    return change(x.as_real()).value.reinterpret(x.dtype(), x.shape());
  }

  // Nothing is known of the kernel's steps, so its inputs stand in for them.
  Call blurred(Call call) {
    if (!run_.noise) return call;
    // Resampling rounds its coordinates, an error that grows with their size.
    const bool resamples = call.op.find("upsample") != std::string::npos;
    const Terms terms{longest_axis_ * (resamples ? 16 * longest_axis_ : 1), 2};
    for_each_tensor(call.arguments, [&](TensorValue& tensor) {
      tensor.data = changed(tensor.data, [&](const Tensor& x) {
        return math_.blurred(x, terms);
      });
    });
    return call;
  }

  void blur(Tensors& results) {
    if (!run_.noise) return;
    const Terms terms{longest_axis_, stored_additions(results)};
    for (Tensor& result : results) {
      result = changed(result, [&](const Tensor& x) {
        // A stored sum that stops growing errs the same way everywhere.
        const Real moved = math_.blurred(x, terms);
        return terms.stored_additions > 0 ? math_.accumulated(moved, terms)
                                          : moved;
      });
    }
  }

  // Rounds each float result to its type. An integer that came of floats is a
  // choice, unless a rule has said so already.
  void store(Tensors& results) {
    for (size_t i = 0; i < std::min(results.size(), dtypes_.size()); ++i) {
      Tensor& result = results[i];
      if (!result.defined() || !dtypes_[i]) continue;
      if (is_integral(*dtypes_[i])) {
        if (has_float_input_ && find_rule(call_.op) == nullptr)
          result = run_.choices.pass(result);
        continue;
      }
      if (!run_.noise) continue;
      const bool is_wide = real_part(*dtypes_[i]) == DType::kF64 &&
                           !run_.conditions.has_f64_output;
      result = changed(result, [&](const Tensor& x) {
        return math_.rounded(x, Grid::of(is_wide ? DType::kF32 : *dtypes_[i]));
      });
    }
  }

  const Call& call_;
  ResultTypes dtypes_;
  GraphRun& run_;
  int depth_;
  Arithmetic math_;
  bool has_complex_;
  bool has_float_input_ = false;
  int64_t longest_axis_ = 1;
  std::string refusal_;
};

}  // namespace

Tensors evaluate_node(const Call& call, const ResultTypes& dtypes,
                      GraphRun& run, int depth) {
  return NodeEvaluation(call, dtypes, run, depth).evaluate();
}

Call in_float64(Call call) {
  for (Argument& argument : call.arguments) {
    if (argument.name == "half_to_float") argument.value = {false};
    for_each_leaf(argument.value, [](Value& leaf) {
      auto* symbol = leaf.get_if<Symbol>();
      if (symbol != nullptr && symbol->kind == "dtype") {
        const DType dtype = find_dtype(symbol->name).value_or(DType::kOpaque);
        if (widened(dtype) != dtype)
          symbol->name = info(widened(dtype)).long_name;
      }
      auto* tensor = leaf.get_if<TensorValue>();
      if (tensor == nullptr) return;
      tensor->dtype = widened(tensor->dtype);
      if (!tensor->data.defined()) return;
      // Its own layout, since views of one buffer are no longer that.
      std::string device = std::move(tensor->device);
      *tensor = TensorValue::of(tensor->data.to(tensor->dtype));
      tensor->device = std::move(device);
    });
  }
  return call;
}

bool is_view_operator(const std::string& op) {
  const Rule* rule = find_rule(op);
  return rule != nullptr && rule->kind == Rule::Kind::kView;
}

}  // namespace optape
