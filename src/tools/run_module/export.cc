#include "tools/run_module/export.h"

#include <fmt/format.h>

#include "bindings/aten/signatures.h"
#include "bindings/core_calls.h"
#include "core/draft.h"
#include "core/error.h"
#include "formats/value_text.h"
#include "jobs/export/files.h"

namespace optape {
namespace {

class FlagWriter {
 public:
  explicit FlagWriter(const Path& file) : file_(absolute(file)) {}

  void add(const std::string& flag, const std::string& value) {
    if (printable(value) != value)
      throw Unsupported("a flagfile cannot hold {}", value);
    text_ += fmt::format("--{}={}\n", flag, value);
  }

  std::string spell(const std::string& name, const Value& value) {
    if (const auto* tensor = value.get_if<TensorValue>())
      return spell_tensor(name, *tensor);
    if (const auto* text = value.get_if<std::string>()) return *text;
    if (const auto* real = value.get_if<double>())
      return fmt::format("{:#}", *real);
    const List* list = value.get_if<List>();
    if (list == nullptr) return to_string(value);
    Words items;
    for (const Value& item : *list) items.push_back(spell(name, item));
    return "[" + join(items, ",") + "]";
  }

  void finish() {
    const FolderDraft draft(file_.parent_path());
    create_directory(draft.path());
    for (const auto& [path, tensor] : large_) {
      if (exists(symlink_status(path)))
        throw UsageError("{} exists; choose another name with -o",
                         path.string());
      write_npy(tensor, draft.path() / path.filename());
    }
    File(draft.path() / file_.filename(), File::Mode::kCreate)
        .write(0, text_ + "--verify\n");
    draft.commit();
  }

  Words lost;

 private:
  std::string spell_tensor(const std::string& name, const TensorValue& tensor) {
    constexpr int64_t kMostInline = 4096;
    const std::string type = ArrayType::of(tensor.dtype, tensor.shape).name();
    if (!tensor.data.defined()) return type + "=";
    if (!tensor.data.is_contiguous() ||
        !tensor.data.strided(tensor.shape, tensor.strides).is_contiguous())
      lost.push_back(fmt::format("the strides of `{}`", name));
    if (tensor.data.numel() > kMostInline || is_complex(tensor.dtype) ||
        tensor.dtype > DType::kOpaque) {
      const Path path =
          file_.parent_path() / fmt::format("{}_{}.npy", file_.stem().string(),
                                            plain_name(name, names_));
      large_.emplace_back(path, tensor.data);
      return type + "=@" + path.string();
    }
    Words elements;
    for (int64_t i = 0; i < tensor.data.numel(); ++i) {
      const double x = tensor.data.at(i);
      elements.push_back(is_integral(tensor.dtype)
                             ? std::to_string(tensor.data.integer_at(i))
                         : tensor.dtype == DType::kF64
                             ? fmt::format("{}", x)
                             : fmt::format("{}", static_cast<float>(x)));
    }
    return type + "=" + join(elements, " ");
  }

  Path file_;
  std::string text_ = "# optape run-module --flagfile=FILE\n";
  Words names_;
  std::vector<std::pair<Path, Tensor>> large_;
};

bool is_placement(const Value& value) {
  const auto* symbol = value.get_if<Symbol>();
  return symbol != nullptr && symbol->kind != "dtype";
}

}  // namespace

void export_flagfile(const Call& call, const std::string& engine,
                     const JudgingOptions& judging, const Path& file) {
  const bool is_core = is_core_op(call.op);
  if (call.invocation || (!is_core && !has_aten_signature(call.op)))
    throw Unsupported(
        "run-module verifies core ops and bound aten operators; export {} as "
        "pytest or as a tape",
        call.op);
  FlagWriter writer(file);
  writer.add("function", call.op);
  writer.add("engine", engine.empty() ? (is_core ? "cpu" : "torch") : engine);
  const Words inputs = is_core ? op_named(call.op).inputs : Words();
  size_t given = 0;
  for (const Argument& argument : call.arguments) {
    bool has_tensor = false;
    for_each_leaf(argument.value, [&](const Value& leaf) {
      has_tensor |= leaf.get_if<TensorValue>() != nullptr;
    });
    if (has_tensor &&
        (!is_core || parse_integer(argument.name) ||
         (given < inputs.size() && inputs[given] == argument.name))) {
      ++given;
      for (const Argument& leaf : leaves_of(argument))
        writer.add("input", leaf.value.is_none()
                                ? "(null)"
                                : writer.spell(leaf.name, leaf.value));
    } else if (!is_placement(argument.value)) {
      writer.add("attr", argument.name + "=" +
                             writer.spell(argument.name, argument.value));
    }
  }
  const Arguments outputs = call.outcome.outputs();
  if (is_core && !outputs.empty() &&
      outputs[0].value.get_if<TensorValue>() != nullptr)
    writer.add(
        "result",
        ElementType::of(outputs[0].value.get_if<TensorValue>()->dtype).name());
  const Words numerics =
      call.numerics.with(Numerics::parse(judging.numerics)).names();
  if (!numerics.empty()) writer.add("numerics", join(numerics, ","));
  writer.finish();
  for (const std::string& lost : writer.lost)
    fmt::print(stderr, "optape: a flagfile does not keep {}\n",
               printable(lost));
}

}  // namespace optape
