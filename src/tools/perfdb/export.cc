#include "bindings/aten/aten.h"
#include "tools/perfdb/aggregate.h"
#include "tools/perfdb/profile.h"
#include "tools/perfdb/table.h"

namespace optape {
namespace {

// An operator as a kernel type. Each input is an argument, or in angle brackets
// a tensor of small integers that stands for one.
struct Counterpart {
  std::string type;
  Words inputs;
  size_t outputs = 1;
};

const Counterpart* counterpart_of(const Call& call) {
  static const std::map<std::string, Counterpart> table = [] {
    std::map<std::string, Counterpart> all = {
        {"mm", {"MatMulV2", {"self", "mat2"}}},
        {"addmm", {"MatMulV2", {"mat1", "mat2", "self"}}},
        {"linear", {"MatMulV2", {"input", "weight", "bias"}}},
        {"bmm", {"BatchMatMulV2", {"self", "mat2"}}},
        {"matmul", {"BatchMatMulV2", {"self", "other"}}},
        {"embedding", {"GatherV2", {"weight", "indices", "<axis>"}}},
        {"index_select", {"GatherV2", {"self", "index", "<axis>"}}},
        {"gather", {"GatherElements", {"self", "index"}}},
        {"cat", {"ConcatD", {"tensors"}}},
        {"stack", {"Pack", {"tensors"}}},
        {"where", {"SelectV2", {"condition", "self", "other"}}},
        {"masked_fill", {"MaskedFill", {"self", "mask", "value"}}},
        {"argmax", {"ArgMaxV2", {"self", "<axis>"}}},
        {"cumsum", {"Cumsum", {"self", "<axis>"}}},
        {"native_layer_norm", {"LayerNormV3", {"input", "weight", "bias"}, 3}},
        {"rms_norm", {"RmsNorm", {"input", "weight"}}},
        {"_fused_rms_norm", {"RmsNorm", {"input", "weight"}, 2}}};
    for (const std::string& pair :
         split("add:Add sub:Sub mul:Mul div:RealDiv floor_divide:FloorDiv "
               "remainder:FloorMod eq:Equal ne:NotEqual lt:Less le:LessEqual "
               "gt:Greater ge:GreaterEqual logical_and:LogicalAnd",
               ' '))
      all[split_once(pair, ':').first] = {split_once(pair, ':').second,
                                          {"self", "other"}};
    for (const std::string& pair : split(
             "abs:Abs cos:Cos sin:Sin log:Log neg:Neg relu:Relu "
             "logical_not:LogicalNot _to_copy:Cast clone:TensorMove "
             "zeros_like:ZerosLike ones_like:OnesLike _softmax:SoftmaxV2 "
             "_safe_softmax:SoftmaxV2 _log_softmax:LogSoftmaxV2 sum:ReduceSum",
             ' '))
      all[split_once(pair, ':').first] = {split_once(pair, ':').second,
                                          {"self"}};
    all["attention"] = {"FusedInferAttentionScore",
                        {"query", "key", "value", "", "<mask>"}};
    return all;
  }();
  if (!is_aten(call.op)) return nullptr;
  const std::string name = aten_base_name(call.op);
  const bool is_attention =
      name.find("scaled_dot_product") != std::string::npos &&
      name.find("backward") == std::string::npos;
  const auto found = table.find(is_attention ? "attention" : name);
  return found == table.end() ? nullptr : &found->second;
}

class Slots {
 public:
  void add(const Shape& shape, const std::string& type) {
    columns_[0].push_back(replace_all(
        to_string(shape).substr(1, to_string(shape).size() - 2), " ", ""));
    columns_[1].push_back(type);
    columns_[2].emplace_back(type == "DT_UNDEFINED" ? "NULL" : "ND");
  }

  void add(const Value& value, bool as_stored = false) {
    for_each_leaf(value, [&](const Value& leaf) {
      if (const auto* tensor = leaf.get_if<TensorValue>()) {
        Shape shape = tensor->shape;
        const size_t rank = shape.size();
        if (as_stored && rank > 1 &&
            tensor->strides[rank - 2] < tensor->strides[rank - 1])
          std::swap(shape[rank - 2], shape[rank - 1]);
        add(shape, ascend_type_name(tensor->dtype));
      } else {
        // A number takes the type of the tensor before it.
        add({}, elements_of(leaf).defined() && !columns_[1].empty()
                    ? std::string(columns_[1][0])
                    : "DT_UNDEFINED");
      }
    });
  }

  void put(ProfiledRun& run, size_t first) const {
    for (size_t i = 0; i < columns_.size(); ++i)
      run.description[first + i] = join(columns_[i], ";");
  }

 private:
  std::array<Words, 3> columns_;
};

bool is_masked(const Call& call) {
  for (const char* name : {"is_causal", "attn_mask", "attn_bias"}) {
    const Value* value = find_argument(call.arguments, name);
    if (value != nullptr && !contains({"None", "False"}, to_string(*value)))
      return true;
  }
  return false;
}

ProfiledRun run_of(const Call& call) {
  const Counterpart* counterpart = counterpart_of(call);
  ProfiledRun run{counterpart != nullptr ? counterpart->type : call.op,
                  "",
                  "",
                  {},
                  static_cast<double>(call.duration_ns) / 1e3};
  Slots inputs;
  Slots outputs;
  Arguments results = call.outcome.outputs();
  if (counterpart == nullptr) {
    for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
      inputs.add(Value{tensor});
    });
  } else {
    results.resize(std::min(results.size(), counterpart->outputs));
    for (const std::string& name : counterpart->inputs) {
      const Value* value = find_argument(call.arguments, name);
      if (name == "<axis>") {
        inputs.add({1}, "INT64");
      } else if (name == "<mask>" && is_masked(call)) {
        inputs.add({2048, 2048}, "INT8");
      } else {
        inputs.add(value != nullptr ? *value : Value(),
                   name.starts_with("mat") ||
                       (name == "self" &&
                        run.type.find("MatMul") != std::string::npos &&
                        call.op.find("addmm") == std::string::npos));
      }
    }
  }
  for (const Argument& result : results) outputs.add(result.value);
  inputs.put(run, 0);
  outputs.put(run, 3);
  return run;
}

}  // namespace

Exported export_database(const Source& source, const CallSelection& selection,
                         const Path& folder, bool overwrites) {
  Exported exported{0, source.notices()};
  Aggregate aggregate;
  int64_t unfinished = 0;
  selection.for_each(source, [&](const Call& call) {
    if (is_skipped(call) || call.role == Role::kOpaque) return;
    if (call.state == CallState::kReturned) return aggregate.add(run_of(call));
    ++unfinished;
  });
  if (unfinished > 0)
    exported.notices.push_back(
        {false, fmt::format("left out {} without a recorded result",
                            counted(unfinished, "call"))});
  exported.count = aggregate.write(folder, overwrites);
  return exported;
}

}  // namespace optape
