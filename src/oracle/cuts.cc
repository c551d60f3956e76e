#include "oracle/cuts.h"

#include <algorithm>
#include <cmath>

#include "bindings/aten/aten.h"
#include "core/error.h"
#include "core/text.h"
#include "oracle/node.h"

namespace optape {
namespace {

// Two tensors are taken for the same value if their elements typically differ
// by less than a factor of 1.5. Unrelated ones are at 0.4 or more.
constexpr double kSameValue = 0.2;

// python/optape/_hook/inner_calls.py records the same operands.
std::string family_of(const std::string& op) {
  if (!is_aten(op)) return {};
  std::string name = aten_base_name(op);
  if (name.find("attention") != std::string::npos)
    return name.ends_with("backward") ? "attention_backward" : "attention";
  if (name.starts_with("convolution")) return name;
  return contains({"mm", "bmm", "addmm", "baddbmm"}, name) ? "mm" : "";
}

bool is_product_operand(const Graph::Node& node, const std::string& name) {
  if (name == "self") return node.op.find("add") == std::string::npos;
  return contains(
      {"mat1", "mat2", "batch1", "batch2", "input", "weight", "grad_output",
       "query", "key", "value", "grad_out", "grad_out_"},
      name);
}

bool is_custom(const std::string& op) {
  return !op.empty() && !is_aten(op) && !op.starts_with("prims.") &&
         !op.starts_with("optape.");
}

std::vector<double> sample_of(const Tensor& x) {
  constexpr int64_t kSamples = 128;
  std::vector<double> sample;
  for (int64_t at = 0; at < x.numel(); at += (x.numel() / kSamples) | 1)
    sample.push_back(x.at(at));
  return sample;
}

// From 0 to 1. A few elements that are far off do not move it much, so a value
// with a bug in it is still recognised.
double distance_between(std::span<const double> a, std::span<const double> b) {
  double total = 0;
  double count = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double size = std::abs(a[i]) + std::abs(b[i]);
    if (size == 0 || std::isnan(a[i]) || (a[i] == b[i] && std::isinf(size)))
      continue;
    total += std::isfinite(size) ? std::abs(a[i] - b[i]) / size : 1;
    ++count;
  }
  return count == 0 ? 0 : total / count;
}

double distance_between(const Tensor& a, const Tensor& b) {
  const Tensor one = a.as_real().to(DType::kF64);
  const Tensor other = b.as_real().to(DType::kF64);
  if (one.numel() != other.numel()) return 1;
  const auto count = static_cast<size_t>(one.numel());
  return distance_between({one.data<double>(), count},
                          {other.data<double>(), count});
}

}  // namespace

const Graph::Node& base_of(const Graph& graph, NodeResult value) {
  const Graph::Node* node = &graph.nodes[value.node];
  while (is_view_operator(node->op) && !uses_of(*node).empty())
    node = &graph.nodes[uses_of(*node)[0].node];
  return *node;
}

bool is_library_call(const Graph::Node& node) {
  return is_custom(node.op) || !family_of(node.op).empty();
}

CutFinder::CutFinder(const Graph& graph, const std::vector<InnerCall>& calls)
    : graph_(graph),
      calls_(calls),
      readings_(calls.size()),
      is_taken_(calls.size()) {
  for (size_t i = 0; i < calls.size(); ++i) {
    const std::string family = family_of(calls[i].op);
    for (size_t j = 0; !family.empty() && j < calls[i].operands.size(); ++j) {
      const Tensor operand = elements_of(calls[i].operands[j]);
      if (!operand.defined() || !is_float(operand.dtype()) ||
          operand.rank() < 2)
        continue;
      readings_[i].push_back({j, operand, sample_of(operand)});
      // A compiler may compute the transpose of a product.
      const Tensor turned = operand.move_axis(-1, -2);
      if (family == "mm")
        readings_[i].push_back({j, turned, sample_of(turned)});
    }
  }
}

CutFinder::Match CutFinder::match(const Operand& operand, size_t call) const {
  const Graph::Node& base = base_of(graph_, operand.source);
  for (const Value& recorded : calls_[call].operands) {
    const auto* name = recorded.get_if<std::string>();
    if (name != nullptr && *name == base.input) return {0};
  }
  Match best;
  for (const Reading& reading : readings_[call]) {
    if (reading.tensor.numel() != operand.value.numel() ||
        reading.tensor.dim(-1) != operand.value.dim(-1))
      continue;
    double distance = distance_between(operand.sample, reading.sample);
    // A sample may have missed all that a sparse tensor holds.
    if (distance <= kSameValue && 4 * std::ranges::count(operand.sample, 0.0) >
                                      3 * std::ssize(operand.sample))
      distance = distance_between(operand.value, reading.tensor);
    if (distance < best.distance) best = {distance, &reading};
  }
  return best;
}

std::vector<Cut> CutFinder::inspect_product(int64_t number,
                                            const WalkHooks::Lookup& lookup) {
  const Graph::Node& node = graph_.nodes[number];
  std::vector<Operand> operands;
  for (const auto& [name, value] : node.arguments) {
    const auto* source = value.get_if<NodeResult>();
    if (source == nullptr || !is_product_operand(node, name)) continue;
    const Tensor tensor = lookup(*source);
    if (!tensor.defined() || !is_float(tensor.dtype())) return {};
    operands.push_back({*source, tensor, sample_of(tensor)});
  }
  const std::string family = family_of(node.op);
  const InnerCall* nearest = nullptr;
  std::vector<Match> best;
  double least = INFINITY;
  for (size_t i = 0; i < calls_.size(); ++i) {
    if (calls_[i].operands.size() != operands.size() ||
        family_of(calls_[i].op) != family)
      continue;
    std::vector<Match> matches;
    double total = 0;
    for (const Operand& operand : operands)
      total += matches.emplace_back(match(operand, i)).distance;
    if (total < least)
      std::tie(least, best, nearest) = std::tuple(total, matches, &calls_[i]);
  }
  if (nearest == nullptr || best.empty()) return {};
  const auto cut_at = [&](size_t i) {
    return Cut{number, operands[i].source, operands[i].value,
               best[i].reading->tensor,
               nearest->kernels[best[i].reading->operand]};
  };
  const auto worst = std::ranges::max_element(best, {}, &Match::distance);
  if (worst->distance > kSameValue) {
    if (!first_stray_ && worst->reading != nullptr && !nearest->is_earlier)
      first_stray_ = cut_at(worst - best.begin());
    return {};
  }
  std::vector<Cut> cuts;
  for (size_t i = 0; i < best.size(); ++i) {
    if (best[i].reading == nullptr) continue;
    Cut cut = cut_at(i);
    const std::pair<NodeResult, const std::byte*> identity(cut.source,
                                                           cut.recorded.data());
    if (cut.recorded.shape() != cut.exact.shape())
      cut.recorded = cut.recorded.reshape(cut.exact.shape());
    substitutions_.operands[number][cut.source] = cut.recorded;
    if (nearest->is_earlier || std::ranges::count(judged_, identity) > 0)
      continue;
    judged_.push_back(identity);
    cuts.push_back(std::move(cut));
  }
  return cuts;
}

// The oracle cannot compute a custom operator. It checks that the operator got
// the right inputs, and goes on from what it gave.
std::vector<Cut> CutFinder::inspect_custom(int64_t number,
                                           const WalkHooks::Lookup& lookup) {
  const Graph::Node& node = graph_.nodes[number];
  const std::vector<NodeResult> sources = uses_of(node);
  std::optional<size_t> nearest;
  double least = INFINITY;
  for (size_t i = 0; i < calls_.size(); ++i) {
    const InnerCall& call = calls_[i];
    if (call.op != node.op || call.operands.size() != sources.size()) continue;
    // Among equals the first that is still free wins, as they run in order.
    double total = is_taken_[i] ? 1e-12 : 0;
    for (size_t j = 0; j < sources.size(); ++j) {
      const Tensor recorded = elements_of(call.operands[j]);
      const Tensor own = lookup(sources[j]);
      if (recorded.defined() && own.defined())
        total += recorded.shape() == own.shape()
                     ? distance_between(own, recorded)
                     : INFINITY;
    }
    if (total < least) std::tie(least, nearest) = std::pair(total, i);
  }
  if (!nearest)
    throw Unsupported("its graph calls {}, and no such call is on record",
                      node.op);
  const InnerCall& call = calls_[*nearest];
  is_taken_[*nearest] = true;
  Tensors& results = substitutions_.results[number];
  for (const Value& output : call.outputs)
    results.push_back(elements_of(output));
  std::vector<Cut> cuts;
  for (size_t j = 0; j < sources.size() && !call.is_earlier; ++j) {
    const Cut cut{number, sources[j], lookup(sources[j]),
                  elements_of(call.operands[j]), call.kernels[j]};
    if (cut.exact.defined() && cut.recorded.defined() &&
        base_of(graph_, cut.source).op != "optape.empty")
      cuts.push_back(cut);
  }
  return cuts;
}

std::vector<Cut> CutFinder::inspect(int64_t node,
                                    const WalkHooks::Lookup& lookup) {
  const std::string& op = graph_.nodes[node].op;
  if (is_custom(op) && !calls_.empty()) return inspect_custom(node, lookup);
  if (calls_.empty() || family_of(op).empty()) return {};
  return inspect_product(node, lookup);
}

void add_seeds(Graph& graph, const std::vector<InnerCall>& calls) {
  Shape seeds;
  for (const InnerCall& call : calls) {
    if (!call.op.starts_with("aten.randint") || call.outputs.empty()) continue;
    const Tensor drawn = elements_of(call.outputs[0]);
    for (int64_t i = 0; drawn.defined() && i < drawn.numel(); ++i)
      seeds.push_back(drawn.integer_at(i));
  }
  for (Graph::Node& node : graph.nodes) {
    if (node.op != "optape.rand") continue;
    const auto number = [&](std::string_view name) {
      const Value* value = find_argument(node.arguments, name);
      const auto* found = value != nullptr ? value->get_if<int64_t>() : nullptr;
      return found != nullptr ? *found : -1;
    };
    const int64_t index = number("index");
    if (number("count") != std::ssize(seeds) || index < 0 ||
        index >= std::ssize(seeds))
      throw Unsupported(
          "it draws random numbers whose seeds are not on record");
    std::erase_if(node.arguments,
                  [](const Argument& one) { return one.name != "size"; });
    node.arguments.push_back({"seed", {seeds[index]}});
  }
}

}  // namespace optape
