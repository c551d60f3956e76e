#include "report/script.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "bindings/aten/quantised.h"
#include "core/call_json.h"
#include "core/error.h"
#include "core/packed.h"
#include "engines/jit/build.h"
#include "engines/jit/compilers.h"
#include "jobs/export/files.h"
#include "jobs/test/subject.h"
#include "report/assets.h"
#include "report/template.h"
#include "report/wording.h"

// Every word from a tape becomes a string literal or a checked name.

namespace optape {
namespace {

std::string literal(const std::string& text) {
  return dump(Json(printable_lines(text)));
}

std::string checked_name(const std::string& dotted) {
  for (const std::string& part : split(dotted, '.')) {
    if (part.empty() ||
        std::isdigit(static_cast<unsigned char>(part[0])) != 0 ||
        !std::ranges::all_of(part, [](unsigned char c) {
          return std::isalnum(c) != 0 || c == '_';
        }))
      throw Unsupported("'{}' is no name in Python", dotted);
  }
  return dotted;
}

std::string real_literal(double x) {
  return std::isfinite(x) ? fmt::format("{:#}", x)
                          : fmt::format("float(\"{}\")", x);
}

int64_t end_of(const TensorValue& tensor) {
  int64_t end = tensor.offset + 1;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    end += std::max<int64_t>(tensor.shape[axis] - 1, 0) * tensor.strides[axis];
  return end;
}

// Spells values, and gathers the lines that make their tensors.
class Speller {
 public:
  Speller(const Arguments& arguments, const Words& written,
          const std::optional<Invocation>& how)
      : written_(written), how_(how.value_or(Invocation())) {
    // Kernels choose their path by the alignment of an address.
    constexpr int64_t kAlignment = 256;
    for_each_tensor(arguments, [&](const TensorValue& tensor) {
      has_device_tensor_ |= tensor.device != "cpu";
      if (tensor.storage == 0) return;
      const int64_t start = tensor.offset / kAlignment * kAlignment;
      Buffer& buffer =
          buffers_.try_emplace({tensor.storage, tensor.dtype}, Buffer{start, 0})
              .first->second;
      buffer = {std::min(buffer.start, start),
                std::max(buffer.end, end_of(tensor))};
    });
  }

  std::string spell(const std::string& name, const Value& value) {
    if (const auto* tensor = value.get_if<TensorValue>())
      return spell_tensor(name, *tensor);
    if (const auto* real = value.get_if<double>()) return real_literal(*real);
    if (const auto* text = value.get_if<std::string>()) return literal(*text);
    if (const auto* list = value.get_if<List>()) return spell_list(name, *list);
    if (const auto* number = value.get_if<std::complex<double>>())
      return fmt::format("complex({}, {})", real_literal(number->real()),
                         real_literal(number->imag()));
    const auto* symbol = value.get_if<Symbol>();
    if (symbol == nullptr) return to_string(value);
    if (symbol->kind == "device") return "DEVICE";
    if (!contains({"dtype", "layout", "memory_format"}, symbol->kind))
      throw Unsupported("`{}` is {}, which a test cannot make", name,
                        to_string(value));
    return "torch." + checked_name(symbol->name);
  }

  // The first so many go without their names.
  std::string spell_arguments(const std::string& prefix,
                              const Arguments& arguments, int64_t positional) {
    Words words;
    for (const Argument& argument : arguments) {
      if (is_context(argument) || (!prefix.empty() && argument.name == "self"))
        continue;
      const std::string value = spell(prefix + argument.name, argument.value);
      if (std::ssize(words) < positional || parse_integer(argument.name))
        words.push_back(value);
      else if (contains({"from", "in", "lambda", "self"}, argument.name))
        words.push_back(fmt::format("**{{\"{}\": {}}}", argument.name, value));
      else
        words.push_back(checked_name(argument.name) + "=" + value);
    }
    return "(" + join(words, ", ") + ")";
  }

  Words lines;
  Arguments tensors;
  Words written_variables;
  std::map<std::string, std::string> variables;

 private:
  struct Buffer {
    int64_t start;
    int64_t end;
    std::string variable = {};
  };

  std::string spell_list(const std::string& name, const List& list) {
    const std::string container(container_of({list}));
    const bool is_dict = container == "dict";
    Words items;
    for (size_t i = 0; i + (container.empty() ? 0 : 1) < list.size(); ++i)
      items.push_back(spell(fmt::format("{}[{}]", name, i), list[i]));
    if (container == kQuantisedTensor)
      return "quantized(" + join(items, ", ") + ")";
    if (container == kPackedLinear)
      return "packed_linear(" + join(items, ", ") + ")";
    const std::string text = "[" + join(items, ", ") + "]";
    return is_dict                       ? "dict(" + text + ")"
           : contains(how_.tuples, name) ? "tuple(" + text + ")"
                                         : text;
  }

  std::string spell_tensor(const std::string& name, const TensorValue& tensor) {
    const std::string key = plain_name(name, keys_);
    const std::string variable = variables[name] = "t_" + key;
    Buffer own{0, end_of(tensor)};
    Buffer& buffer =
        tensor.storage != 0 ? buffers_.at({tensor.storage, tensor.dtype}) : own;
    if (buffer.variable.empty()) {
      buffer.variable = "memory_" + key;
      lines.push_back(fmt::format(
          "{} = fenced.allocate({}, torch.{}, {})", buffer.variable,
          buffer.end - buffer.start,
          info(is_integral(tensor.dtype) && info(tensor.dtype).bits >= 8
                   ? plain_type(tensor.dtype)
                   : tensor.dtype)
              .long_name,
          has_device_tensor_ && tensor.device == "cpu" ? "\"cpu\"" : "DEVICE"));
    }
    if (tensor.data.defined())
      tensors.push_back(
          {key, {TensorValue::of(as_plain(tensor.data).as_real())}});
    lines.push_back(fmt::format(
        "{} = view({}, {}, {}, {}{})", variable, buffer.variable,
        to_string(tensor.shape), to_string(tensor.strides),
        tensor.offset - buffer.start,
        tensor.data.defined() ? fmt::format(", data[\"{}\"]", key) : ""));
    if (contains(written_, name.substr(0, name.find('['))))
      written_variables.push_back(variable);
    else if (tensor.data.defined() && how_.module.empty())
      lines.push_back(fmt::format("fenced.watch(\"{}\", {})", key, variable));
    return how_.takes_numpy ? variable + ".numpy()" : variable;
  }

  Words written_;
  Invocation how_;
  bool has_device_tensor_ = false;
  Words keys_;
  std::map<std::pair<uint64_t, DType>, Buffer> buffers_;
};

// A method's object is made and planned as it was.
std::string function_of(const Call& call, Speller& speller) {
  const Invocation& how = call.invocation.value();
  std::string function = checked_name(call.op);
  if (how.receiver != 0) {
    if (how.turn != 0 && find_argument(call.arguments, "plan.self") == nullptr)
      throw Unsupported("its object had made earlier calls");
    for (const std::string role : {"__init__", "plan"}) {
      const Arguments own = with_prefix(call.arguments, role + ".");
      const Value* about = find_argument(own, "self");
      const List* facts = about != nullptr ? about->get_if<List>() : nullptr;
      if (facts == nullptr && role == "plan") continue;
      if (facts == nullptr || facts->size() < 2 ||
          !elements_of((*facts)[1]).defined())
        throw Unsupported("its object's {} is not on record", role);
      const std::string arguments = speller.spell_arguments(
          role + ".", own, elements_of((*facts)[1]).integer_at(0));
      speller.lines.push_back(
          (role == "plan"
               ? "receiver.plan"
               : "receiver = " + function.substr(0, function.rfind('.'))) +
          arguments);
    }
    function = "receiver" + function.substr(function.rfind('.'));
  }
  const std::optional<Shape>& grid = call.invocation->grid;
  return grid ? fmt::format("{}[tuple({})]", function, to_string(*grid))
              : function;
}

// A probe of `optape test` may set weights, follow an earlier call, or go on to
// a backward pass. The template's `probe` does all that.
std::string probe_call(const Call& call, const std::string& passed,
                       Speller& speller) {
  if (find_argument(call.arguments, "test.tiles") != nullptr)
    throw Unsupported("its tensors were too large to be kept");
  Words weights;
  for (const auto& [name, value] : with_prefix(call.arguments, kWeightPrefix))
    weights.push_back(literal(name) + ": " +
                      speller.spell(kWeightPrefix + name, value));
  const auto variable_of = [&](const std::string& name) {
    if (!speller.variables.contains(name))
      throw Unsupported("`{}` is no tensor", name);
    return speller.variables.at(name);
  };
  Words earlier;
  for (const auto& [name, value] : with_prefix(call.arguments, kEarlierPrefix))
    earlier.push_back(fmt::format("({}, {})", variable_of(name),
                                  speller.spell(kEarlierPrefix + name, value)));
  Words wanted;
  if (const Value* names = find_argument(call.arguments, kRequiresGrad)) {
    for_each_leaf(*names, [&](const Value& name) {
      if (const auto* text = name.get_if<std::string>())
        wanted.push_back(variable_of(*text));
    });
  }
  const Value* upstream = find_argument(call.arguments, kUpstreams);
  Words kept = {call.written.begin(), call.written.end()};
  for_each_leaf(*find_argument(call.arguments, kMayWrite),
                [&](const Value& name) {
                  if (const auto* text = name.get_if<std::string>())
                    kept.push_back(*text);
                });
  for (const auto& [name, variable] : speller.variables) {
    if (!contains(kept, split_once(name, '[').first) &&
        !call.invocation->takes_numpy)
      speller.lines.push_back(
          fmt::format("fenced.watch({}, {})", literal(name), variable));
  }
  return fmt::format(
      "probe({}.kernel, [{}], {{{}}}, [{}], [{}], {})",
      checked_name(call.invocation->module),
      passed.substr(1, passed.size() - 2), join(weights, ", "),
      join(earlier, ", "), join(wanted, ", "),
      upstream != nullptr ? speller.spell(kUpstreams, *upstream) : "None");
}

Json build_of(const KernelLaunch& launch) {
  const Module& module = launch.module;
  Words command;
  if (module.library.empty()) {
    const Compiler& compiler = linker_of(module.sources);
    command = {compiler.default_program, "-shared"};
    append(command, compiler.flags());
    append(command, module.flags);
    for (const Path& source : module.sources)
      command.push_back(absolute(source));
    append(command, module.link_flags);
  }
  return {
      {"command", command.empty() ? "" : dump(command)},
      {"folder", literal(absolute(module.folder / "."))},
      {"library",
       literal(module.library.empty() ? "" : absolute(module.library))},
      {"runtime",
       literal(tvm_ffi_runtime().parent_path().parent_path().parent_path())}};
}

Words switches_for(Numerics numerics) {
  const auto flag = [&](Setting setting) {
    return numerics.has(setting) ? "True" : "False";
  };
  const char* precision = numerics.has(Setting::kBf16Products) ? "medium"
                          : numerics.has(Setting::kTf32)       ? "high"
                                                               : "highest";
  const std::string matmul = "torch.backends.cuda.matmul.allow_";
  return {
      fmt::format("torch.set_float32_matmul_precision(\"{}\")", precision),
      fmt::format("torch.backends.cudnn.allow_tf32 = {}", flag(Setting::kTf32)),
      fmt::format("{}bf16_reduced_precision_reduction = {}", matmul,
                  flag(Setting::kSplitK16)),
      fmt::format("{}fp16_reduced_precision_reduction = {}", matmul,
                  flag(Setting::kSplitK16))};
}

// The kernel gets what the worker would give it: no gaps, and no aliases.
Arguments as_launched(Arguments arguments) {
  for_each_tensor(arguments, [](TensorValue& tensor) {
    if (tensor.data.defined()) tensor = TensorValue::of(tensor.data);
  });
  return arguments;
}

}  // namespace

Script script_of(const Reproducer& test, const std::string& data_file,
                 bool is_for_pytest) {
  const Call& call = test.call;
  const Arguments arguments =
      test.launch ? as_launched(test.launch->arguments) : call.arguments;
  Speller speller(arguments, test.launch ? test.launch->written : call.written,
                  call.invocation);
  Words imports = test.imports;
  std::string function;
  if (test.launch) {
    function =
        fmt::format("load_kernel()[{}]", literal(test.launch->kernel.function));
  } else if (call.invocation) {
    imports.push_back(call.invocation->module);
    function = function_of(call, speller);
  } else {
    function = "torch.ops." + checked_name(call.op);
  }
  const bool is_probe = find_argument(arguments, kMayWrite) != nullptr;
  const std::string passed =
      speller.spell_arguments("", arguments,
                              test.launch       ? INT64_MAX
                              : call.invocation ? call.invocation->positional
                                                : 0);
  function = is_probe ? probe_call(call, passed, speller) : function + passed;
  Json page = {
      {"about", literal(fmt::format("{} {}, recorded at {}", test.original.op,
                                    test.original.signature(),
                                    place_of(test.original.origin)))},
      {"data", literal(data_file)},
      {"device", literal(test.device)},
      {"timeout",
       test.timeout_seconds > 0 ? Json(test.timeout_seconds) : Json()},
      {"is_for_pytest", is_for_pytest},
      {"switches", test.device == "cpu" && call.numerics.bits == 0
                       ? Words()
                       : switches_for(call.numerics)},
      {"lines", speller.lines},
      {"call", function},
      {"returns_none", call.invocation.has_value()},
      {"written",
       call.invocation ? "" : join(speller.written_variables, ", ")}};
  if (test.launch) page["module"] = build_of(*test.launch);
  page["has_imports"] = !imports.empty();
  page["is_probe"] = is_probe;
  page["is_quantised"] = has_quantised_tensor(call);
  page["has_packed_layer"] =
      function.find("packed_linear(") != std::string::npos;
  for (const std::string& name : imports) {
    const bool is_file = name.ends_with(".py");
    if (is_file)
      page["folders"].push_back(literal(absolute(Path(name)).parent_path()));
    page["imports"].push_back(
        checked_name(is_file ? Path(name).stem().string() : name));
  }
  for (const Reproducer::Check& check : test.checks) {
    if (!check.written.empty() && !speller.variables.contains(check.written))
      throw Unsupported("it writes to `{}`, which is no tensor", check.written);
    page["checks"].push_back(
        {{"name", check.name},
         {"value", check.written.empty()
                       ? fmt::format("outputs[{}]", check.position)
                       : speller.variables[check.written]},
         {"dtype", check.dtype
                       ? "torch." + std::string(info(*check.dtype).long_name)
                       : "None"}});
  }
  Script script{render(assets::reproducer_py_in, page), speller.tensors};
  std::ranges::copy(test.bounds, std::back_inserter(script.tensors));
  return script;
}

}  // namespace optape
