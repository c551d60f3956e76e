#include "engines/iree/vmfb.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "core/text.h"

namespace optape {
namespace {

// In the order of Slot.
constexpr std::array<std::string_view, 5> kTypeNames = {"i32", "i64", "f32",
                                                        "f64", "!vm.ref<?>"};
constexpr std::string_view kConventionLetters = "iIfFr";

std::string between(const std::string& text, char opening, char closing) {
  return split_once(split_once(text, opening).second, closing).first;
}

std::vector<Slot> slots_in(const std::string& list) {
  std::vector<Slot> slots;
  for (const std::string& type : split(list, ',')) {
    if (trim(type).empty()) continue;
    const auto* found = std::ranges::find(kTypeNames, trim(type));
    slots.push_back(found == kTypeNames.end()
                        ? Slot::kReference
                        : static_cast<Slot>(found - kTypeNames.begin()));
  }
  return slots;
}

// "  [  0] name(i32, !vm.ref<?>) -> (f32)"
VmFunction function_in(const std::string& line) {
  const auto [head, rest] = split_once(split_once(line, ']').second, '(');
  const auto [parameters, tail] = split_once(rest, ')');
  return {std::string(trim(head)), slots_in(parameters),
          slots_in(between(tail, '(', ')'))};
}

std::string convention_of(const std::vector<Slot>& slots) {
  std::string letters;
  for (const Slot slot : slots)
    letters += kConventionLetters.at(static_cast<size_t>(slot));
  return letters.empty() ? "v" : letters;
}

// Hands out the VM's registers. A 64-bit value takes an aligned pair.
class Registers {
 public:
  std::string take(Slot slot) {
    if (slot == Slot::kReference) return fmt::format("%r{}", references_++);
    if (slot == Slot::kI32 || slot == Slot::kF32)
      return fmt::format("%i{}", words_++);
    words_ += words_ % 2 + 2;
    return fmt::format("%i{}:{}", words_ - 2, words_ - 1);
  }

 private:
  int words_ = 0;
  int references_ = 0;
};

std::string relay_text(const VmModule& module, const VmFunction& function) {
  const auto type_of = [](Slot slot) {
    return std::string(kTypeNames.at(static_cast<size_t>(slot)));
  };
  Registers registers;
  Words parameters;
  Words arguments;
  for (const Slot slot : function.parameters) {
    arguments.push_back(registers.take(slot));
    parameters.push_back(arguments.back() + ": " + type_of(slot));
  }
  const std::string mark = registers.take(Slot::kI64);
  Words results;
  Words result_types;
  Words returned = {mark};
  Words returned_types = {"i64"};
  for (const Slot slot : function.results) {
    results.push_back(registers.take(slot));
    result_types.push_back(type_of(slot));
    append(returned, {results.back(), mark});
    append(returned_types, {type_of(slot), "i64"});
  }
  append(returned, results);
  append(returned_types, result_types);
  const std::string callee = module.name + "." + function.name;
  return fmt::format(
      "vm.module @optape_relay version 0\n"
      "vm.import @{0} cconv \"0{1}_{2}\"\n"
      "vm.export @relay\n"
      "vm.func @relay({3}) -> ({4}) {{\n^bb0:\n"
      "  {5} = vm.call @{0}({6})\n"
      "  {7} = vm.const.i64 {8}\n"
      "  vm.return {9}\n}}\n",
      callee, convention_of(function.parameters),
      convention_of(function.results), join(parameters, ", "),
      join(returned_types, ", "), join(results, ", "), join(arguments, ", "),
      mark, kRelayMark, join(returned, ", "));
}

}  // namespace

Path iree_program(const std::string& name) {
  static const Path folder =
      find_in_extra("iree/_runtime_libs/iree-run-module", "iree").parent_path();
  return folder / name;
}

VmModule inspect_vmfb(const Path& file) {
  const Finished dumped =
      run_and_capture({{iree_program("iree-dump-module"), "--output=metadata",
                        absolute(file)}});
  if (!dumped.succeeded()) {
    throw ToolError(file.string() + " is not a module that this IREE can load:",
                    std::string(trim(dumped.errors)));
  }
  VmModule module;
  bool is_export = false;
  for (const std::string& line : split(dumped.output, '\n')) {
    if (line.starts_with("// @") && module.name.empty())
      module.name = between(line, '@', ' ');
    if (!line.starts_with(' ')) {
      is_export = line == "Exported Functions:";
    } else if (is_export && trim(line).starts_with('[')) {
      module.functions.push_back(function_in(line));
    } else if (is_export && trim(line) == "iree.abi.model: coarse-fences") {
      VmFunction& function = module.functions.back();
      function.is_asynchronous = true;
      function.parameters.resize(
          std::max<size_t>(function.parameters.size(), 2) - 2);
    }
  }
  return module;
}

bool write_relay(const VmModule& module, const VmFunction& function,
                 const Path& file) {
  const Path assembler = iree_program("iree-as-module");
  if (function.is_asynchronous || !exists(assembler)) return false;
  const std::string source = file.string() + ".vmasm";
  write_file(source, relay_text(module, function));
  return run_and_capture({{assembler, "--output=" + file.string(), source}})
      .succeeded();
}

}  // namespace optape
