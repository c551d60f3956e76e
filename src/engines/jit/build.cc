#include "engines/jit/build.h"

#include <unistd.h>

#include <set>

#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "engines/jit/compilers.h"
#include "engines/jit/settings.h"

namespace optape {
namespace {

std::vector<Words> source_flags_of(const Module& module) {
  std::vector<Words> all;
  for (const Path& source : module.sources) {
    const Compiler& compiler = *find_compiler(source);
    Words& flags = all.emplace_back(compiler.flags());
    // It lets a kernel's arguments be told from its types.
    flags.emplace_back("-DTVM_FFI_DLL_EXPORT_INCLUDE_METADATA=1");
    append(flags, module.flags);
    append(flags, flags_from(compiler.flags_variable));
  }
  return all;
}

Words link_flags_of(const Module& module) {
  Words flags = linker_of(module.sources).link_flags();
  append(flags, module.link_flags);
  append(flags, flags_from("OPTAPE_EXTRA_LDFLAGS"));
  return flags;
}

// What a library that was built on another machine has to share with this one.
Words portable_recipe(const Module& module,
                      const std::vector<Words>& source_flags, Words recipe) {
  for (size_t i = 0; i < module.sources.size(); ++i) {
    recipe.push_back(module.sources[i].lexically_relative(module.folder));
    append(recipe, source_flags[i]);
  }
  return recipe;
}

CacheEntry jit_entry(const Module& module, Words recipe) {
  recipe.push_back(module.folder);
  for (const Path& source : module.sources) {
    for (const std::string& word : find_compiler(source)->program()) {
      append(recipe, {word, identity_of(find_program(word))});
    }
  }
  for (const char* variable : {"CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH",
                               "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"}) {
    recipe.push_back(environment_value(variable));
  }
  try {
    recipe.push_back(identity_of(tvm_ffi_runtime()));
  } catch (const Unavailable&) {
    // The status of a module can be told without it.
  }
  const std::string key = key_of(recipe);
  return {jit_folder() / (module.name + "-" + key), module.name + ".so", key};
}

// The objects and archives that the flags name, by path or by -L and -l.
std::set<Path> linked_files(const Words& flags, const Path& folder) {
  Words folders;
  Words archives;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (!flags[i].starts_with("-L") && !flags[i].starts_with("-l")) continue;
    const std::string value = flags[i].size() == 2 && i + 1 < flags.size()
                                  ? flags[i + 1]
                                  : flags[i].substr(2);
    if (flags[i][1] == 'L') folders.push_back(value);
    if (flags[i][1] == 'l')
      archives.push_back(value.starts_with(':') ? value.substr(1)
                                                : "lib" + value + ".a");
  }
  append(folders, split(environment_value("LIBRARY_PATH"), ':'));
  Words candidates = flags;
  for (const Path place : folders) {
    for (const std::string& archive : archives)
      candidates.push_back(place / archive);
  }
  std::set<Path> files;
  for (const std::string& candidate : candidates) {
    std::error_code error;
    if (is_regular_file(folder / candidate, error))
      files.insert(folder / candidate);
  }
  return files;
}

void require_program(const Compiler& compiler) {
  const std::string program = compiler.program().front();
  if (!find_program(program).empty()) return;
  throw Unavailable(
      "the compiler {} is not installed; put it on PATH, or name one in {}",
      program, compiler.program_variable);
}

}  // namespace

std::string_view name_of(BuildStatus status) {
  return status == BuildStatus::kAot   ? "AOT"
         : status == BuildStatus::kJit ? "JIT Compiled"
                                       : "Not Compiled";
}

Path tvm_ffi_runtime() {
  static const Path runtime =
      find_in_extra("tvm_ffi/lib/libtvm_ffi.so", "modules");
  return runtime;
}

ModuleBuild::ModuleBuild(Module module)
    : module_(std::move(module)),
      source_flags_(source_flags_of(module_)),
      link_flags_(link_flags_of(module_)),
      aot_(aot_folder() / module_.name, module_.name + ".so",
           key_of(portable_recipe(module_, source_flags_, link_flags_)),
           module_.folder),
      jit_(jit_entry(module_,
                     portable_recipe(module_, source_flags_, link_flags_))) {}

BuildStatus ModuleBuild::status() const {
  if (!module_.library.empty() || aot_.is_current()) return BuildStatus::kAot;
  return jit_.is_current() ? BuildStatus::kJit : BuildStatus::kNotCompiled;
}

std::vector<BuildStep> ModuleBuild::compile_steps(
    const Path& object_folder) const {
  std::vector<BuildStep> steps;
  for (size_t i = 0; i < module_.sources.size(); ++i) {
    const Path& source = module_.sources[i];
    const std::string object = fmt::format("{}.o", i);
    Words command = find_compiler(source)->program();
    append(command, source_flags_[i]);
    append(command, {"-isystem",
                     tvm_ffi_runtime().parent_path().parent_path() / "include",
                     "-c", source, "-o", object_folder / object});
    steps.push_back({{source}, object, command});
  }
  return steps;
}

std::vector<Path> ModuleBuild::build_in(const Path& scratch) const {
  for (const Path& source : module_.sources)
    require_program(*find_compiler(source));
  std::vector<BuildStep> steps = compile_steps(scratch);
  BuildStep link{
      {}, module_.name + ".so", linker_of(module_.sources).program()};
  append(link.command, {"-shared", "-o", scratch / link.output});
  for (BuildStep& step : steps) {
    append(step.command, {"-MD", "-MF", scratch / (step.output + ".d")});
    link.inputs.push_back(step.output);
    link.command.push_back(scratch / step.output);
  }
  append(link.command, link_flags_);
  append(link.command,
         {"-L" + tvm_ffi_runtime().parent_path().string(), "-ltvm_ffi"});
  steps.push_back(link);
  const std::string script = ninja_script(steps, module_.folder);
  write_file(scratch / "build.ninja", script);
  write_file(scratch.parent_path() / "build.ninja",
             replace_all(script, "/" + scratch.filename().string(), ""));
  if (isatty(STDERR_FILENO) != 0)
    fmt::print(stderr, "optape: building {}\n", printable(module_.name));
  run_ninja(scratch, module_.name);

  std::set<Path> inputs(module_.sources.begin(), module_.sources.end());
  for (const std::string& object : link.inputs) {
    for (const std::string& input :
         parse_depfile(read_file(scratch / (object + ".d")))) {
      inputs.insert(module_.folder / input);
    }
  }
  inputs.merge(linked_files(link_flags_, module_.folder));
  return {inputs.begin(), inputs.end()};
}

Path ModuleBuild::library() const {
  if (!module_.library.empty()) return module_.library;
  if (aot_.is_current()) return aot_.product();
  if (!jit_.is_current()) {
    require_jit(module_.name);
    jit_.ensure([&](const Path& scratch) { return build_in(scratch); });
  }
  return jit_.product();
}

void ModuleBuild::build_ahead() const {
  if (!module_.library.empty()) return;
  aot_.ensure([&](const Path& scratch) {
    std::vector<Path> inputs = build_in(scratch);
    // The machine that runs it need have no compiler, nor the system's headers.
    const std::string own = (module_.folder / "").string();
    const std::string runtime = tvm_ffi_runtime().parent_path().parent_path();
    std::erase_if(inputs, [&](const std::string& input) {
      return !input.starts_with(own) &&
             (input.starts_with("/usr/") || input.starts_with(runtime));
    });
    return inputs;
  });
}

}  // namespace optape
