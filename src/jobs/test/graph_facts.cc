#include "jobs/test/graph_facts.h"

#include <algorithm>
#include <cmath>

#include "bindings/aten/aten.h"
#include "core/error.h"
#include "core/statistics.h"
#include "core/text.h"
#include "oracle/node.h"
#include "oracle/walk.h"

namespace optape {
namespace {

// How much of an input is left in a value that comes from it.
enum class Kinship : uint8_t {
  kSame,    // Its elements, perhaps moved or cast.
  kScaled,  // Times or plus a constant.
  kSummed,  // Plus another tensor.
};
using Sources = std::map<std::string, Kinship>;

std::optional<double> number_in(const Graph::Node& node,
                                std::string_view name) {
  const Value* value = find_argument(node.arguments, name);
  if (value == nullptr || value->get_if<TensorValue>() != nullptr)
    return std::nullopt;
  const Tensor number = elements_of(*value);
  return number.defined() && !is_complex(number.dtype())
             ? std::optional(number.at(0))
             : std::nullopt;
}

bool is_selection(const std::string& op) {
  return contains({"amax", "amin", "max", "min", "topk", "sort", "median",
                   "cummax", "cummin", "aminmax"},
                  op) ||
         op.find("max_pool") != std::string::npos;
}

bool is_softmax(const std::string& op) {
  return contains({"_softmax", "_log_softmax", "_safe_softmax", "logsumexp"},
                  op);
}

bool has_threshold(const std::string& op) {
  return contains({"gt", "ge", "lt", "le", "clamp", "clamp_min", "clamp_max",
                   "hardtanh", "threshold", "softshrink", "hardshrink",
                   "softplus", "hardswish", "hardsigmoid"},
                  op);
}

class FactReader {
 public:
  explicit FactReader(const Graph& graph)
      : graph_(graph), sources_(graph.nodes.size()) {}

  ReferenceFacts read(const Arguments& arguments) {
    measure(arguments);
    for (int64_t i = 0; i < std::ssize(graph_.nodes); ++i) visit(i);
    facts_.is_known = true;
    return std::move(facts_);
  }

 private:
  // Evaluates the graph on the example, for the shapes and sizes within it.
  void measure(const Arguments& arguments) {
    const auto inspect = [&](int64_t number, const WalkHooks::Lookup& lookup) {
      const Graph::Node& node = graph_.nodes[number];
      for (const NodeResult used : uses_of(node))
        shapes_[used] = lookup(used).shape();
      std::set<int64_t> sizes;
      for (const NodeResult used : uses_of(node))
        sizes.insert(shapes_[used].begin(), shapes_[used].end());
      facts_.sizes_that_meet.insert(sizes);
      if (!is_aten(node.op) || uses_of(node).empty()) return;
      const std::string op = aten_base_name(node.op);
      const Tensor first = lookup(uses_of(node)[0]);
      if (first.defined() && first.numel() > 0 &&
          (is_softmax(op) ||
           contains({"exp", "expm1", "sigmoid", "silu", "tanh", "softplus",
                     "mish", "elu", "log_sigmoid_forward"},
                    op))) {
        const Statistics range = statistics_of(first);
        if (range.min > -1e4)
          facts_.largest_exponent =
              std::max({facts_.largest_exponent, -range.min, range.max});
      }
    };
    const Conditions conditions;
    GraphRun run{conditions};
    std::vector<NodeResult> all;
    for (int64_t i = 0; i < std::ssize(graph_.nodes); ++i)
      all.push_back({i, 0});
    try {
      walk(graph_, arguments, all, {}, {[](size_t, const Tensor&) {}, inspect},
           run);
    } catch (const Error&) {
      // What was seen up to an operator that needs PyTorch still holds, but it
      // cannot show that two sizes never meet.
      facts_.sizes_that_meet.clear();
    }
  }

  const Shape* shape_of(const Graph::Node& node,
                        std::string_view argument) const {
    const Value* value = find_argument(node.arguments, argument);
    const auto* used = value != nullptr ? value->get_if<NodeResult>() : nullptr;
    return used != nullptr && shapes_.contains(*used) ? &shapes_.at(*used)
                                                      : nullptr;
  }

  void visit(int64_t number) {
    const Graph::Node& node = graph_.nodes[number];
    if (node.op.empty()) {
      sources_[number] = {{node.input, Kinship::kSame}};
      facts_.inputs[node.input].is_read = true;
      return;
    }
    const std::string op = is_aten(node.op) ? aten_base_name(node.op) : node.op;
    facts_.has_maximum |= is_selection(op);
    facts_.has_kink |=
        has_threshold(op) ||
        contains({"relu", "abs", "leaky_relu", "elu", "maximum", "minimum",
                  "sign", "_prelu_kernel", "linalg_vector_norm"},
                 op);
    for (const char* name : {"eps", "other", "min"}) {
      const double small = number_in(node, name).value_or(0);
      if (small > 0 && small <= 1e-3 && op != "mul" && op != "div")
        facts_.epsilons.insert(small);
    }
    const std::optional<Kinship> step = kinship_through(node, op);
    for (const Argument& argument : node.arguments) {
      int64_t place = -1;
      for_each_leaf(argument.value, [&](const Value& leaf) {
        ++place;
        const auto* used = leaf.get_if<NodeResult>();
        for (const auto& [input, kinship] :
             used != nullptr ? sources_[used->node] : Sources()) {
          note_use(node, op, argument.name, kinship, facts_.inputs[input]);
          if (kinship == Kinship::kSame)
            note_index(node, op, argument.name, place, facts_.inputs[input]);
          if (step && (argument.name == "self" || op == "add" || op == "where"))
            sources_[number][input] = std::max(kinship, *step);
        }
      });
    }
  }

  static std::optional<Kinship> kinship_through(const Graph::Node& node,
                                                const std::string& op) {
    if (is_view_operator(node.op) ||
        contains({"_to_copy", "clone", "_unsafe_view"}, op))
      return Kinship::kSame;
    const std::optional<double> other = number_in(node, "other");
    if (other && *other > 0 && contains({"add", "mul", "div"}, op))
      return Kinship::kScaled;
    // Ignored indices are often replaced before they are used.
    if (contains({"masked_fill", "where", "clamp", "clamp_min"}, op) &&
        !node.dtypes.empty() && node.dtypes[0] && is_integral(*node.dtypes[0]))
      return Kinship::kSame;
    return contains({"add", "masked_fill"}, op)
               ? std::optional(Kinship::kSummed)
               : std::nullopt;
  }

  void note_use(const Graph::Node& node, const std::string& op,
                const std::string& argument, Kinship kinship,
                InputUse& input) const {
    input.may_be_masked |= is_softmax(op) || op == "amax" ||
                           argument == "attn_mask" || argument == "attn_bias";
    if (kinship == Kinship::kSummed) return;
    const double exponent = number_in(node, "exponent").value_or(1);
    input.needs_positive |=
        contains({"log", "log2", "log10", "log1p", "sqrt", "rsqrt",
                  "reciprocal", "lgamma"},
                 op) ||
        (contains({"div", "xlogy"}, op) && argument == "other") ||
        argument == "running_var" || exponent < 0 ||
        exponent != std::floor(exponent);
    input.is_probability |=
        op.starts_with("binary_cross_entropy")
            ? argument == "target" || !op.ends_with("logits")
            : op == "logit" || (op == "rsub" && number_in(node, "other") == 1);
    if (kinship != Kinship::kSame) return;
    if (op == "hardswish" || op == "hardsigmoid") input.thresholds = {-3, 3};
    for (const char* name :
         {"other", "min", "max", "min_val", "max_val", "threshold", "lambd"}) {
      const double limit = number_in(node, name).value_or(0);
      if (has_threshold(op) && limit != 0 && std::isfinite(limit))
        input.thresholds.insert(limit);
    }
    const std::optional<double> ignored =
        number_in(node, op == "eq" || op == "ne" ? "other"
                        : op == "embedding"      ? "padding_idx"
                                                 : "ignore_index");
    if (ignored && (*ignored >= 0 || op != "embedding"))
      input.ignored.insert(static_cast<int64_t>(*ignored));
    const Shape* shape = shape_of(node, "self");
    const bool is_direct = !uses_of(node).empty() &&
                           graph_.nodes[uses_of(node)[0].node].op.empty();
    if ((op == "select" || op == "unbind") && is_direct && shape != nullptr) {
      const int64_t axis = normalize_axis(
          static_cast<int64_t>(number_in(node, "dim").value_or(0)),
          std::ssize(*shape));
      if (axis == std::ssize(*shape) - 1 && axis > 0 && (*shape)[axis] <= 8)
        input.fixed_axes.insert(axis);
    }
  }

  void note_index(const Graph::Node& node, const std::string& op,
                  const std::string& argument, int64_t place,
                  InputUse& input) const {
    const bool is_loss = op.starts_with("nll_loss") && argument == "target";
    if (!is_loss && argument != "index" && argument != "indices") return;
    const char* table = op == "embedding" || op.starts_with("_embedding_bag")
                            ? "weight"
                            : "self";
    const Shape* shape = shape_of(node, table);
    if (shape == nullptr || shape->empty()) return;
    const int64_t rank = std::ssize(*shape);
    const int64_t axis =
        is_loss
            ? std::min<int64_t>(1, rank - 1)
            : static_cast<int64_t>(
                  number_in(node, "dim").value_or(static_cast<double>(place)));
    if (axis < -rank || axis >= rank) return;
    IndexUse use{(*shape)[normalize_axis(axis, rank)]};
    const Value* adds = find_argument(node.arguments, "accumulate");
    use.must_be_distinct =
        (op == "scatter" && find_argument(node.arguments, "src") != nullptr) ||
        op == "index_copy" ||
        (op == "index_put" &&
         (adds == nullptr || elements_of(*adds).at(0) == 0));
    use.indexed = axis_of_size(
        *find_argument(node.arguments, table)->get_if<NodeResult>(), use.bound,
        normalize_axis(axis, rank) - rank);
    use.must_be_distinct |= input.index && input.index->must_be_distinct;
    if (!input.index || use.bound <= input.index->bound) input.index = use;
  }

  // Among the inputs that a value comes from, the nearest axis of this size.
  std::optional<SizeSlot> axis_of_size(NodeResult value, int64_t size,
                                       int64_t from_end) const {
    for (std::set<NodeResult, std::greater<>> pending = {value};
         !pending.empty();) {
      const NodeResult next = pending.extract(pending.begin()).value();
      const Graph::Node& node = graph_.nodes[next.node];
      for (const NodeResult used : uses_of(node)) pending.insert(used);
      if (!node.op.empty() || !shapes_.contains(next)) continue;
      const Shape& shape = shapes_.at(next);
      const int64_t likeliest = std::ssize(shape) + from_end;
      if (likeliest >= 0 && shape[likeliest] == size)
        return SizeSlot{node.input, likeliest};
      if (const auto found = std::ranges::find(shape, size);
          found != shape.end())
        return SizeSlot{node.input, found - shape.begin()};
    }
    return std::nullopt;
  }

  const Graph& graph_;
  std::vector<Sources> sources_;
  std::map<NodeResult, Shape> shapes_;
  ReferenceFacts facts_;
};

}  // namespace

const InputUse& ReferenceFacts::of(const std::string& input) const {
  static const InputUse none;
  const auto found = inputs.find(input);
  return found == inputs.end() ? none : found->second;
}

ReferenceFacts read_facts(const Graph& graph, const Arguments& arguments) {
  return FactReader(graph).read(arguments);
}

}  // namespace optape
