#include "engines/jit/module.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "bindings/attributes.h"
#include "bindings/core_calls.h"
#include "core/call_json.h"
#include "core/error.h"
#include "core/limits.h"
#include "engines/jit/compilers.h"
#include "engines/jit/settings.h"

namespace optape {
namespace {

constexpr std::string_view kManifestSuffix = ".optape.json";

bool is_json(const Path& path) {
  return lower_case(path.extension().string()) == ".json";
}

Words* list_of(Kernel& kernel, const std::string& key) {
  return key == "arguments" ? &kernel.arguments
         : key == "results" ? &kernel.results
         : key == "dtypes"  ? &kernel.dtypes
                            : nullptr;
}

std::string* text_of(Kernel& kernel, const std::string& key) {
  return key == "function" ? &kernel.function
         : key == "op"     ? &kernel.op
         : key == "device" ? &kernel.device
                           : nullptr;
}

bool* switch_of(Kernel& kernel, const std::string& key) {
  return key == "batched"   ? &kernel.batched
         : key == "strided" ? &kernel.strided
         : key == "grouped" ? &kernel.grouped
                            : nullptr;
}

template <typename T>
T value_of(const std::string& key, const Json& value, std::string_view wanted) {
  try {
    return value.get<T>();
  } catch (const Json::exception&) {
    throw Error("\"{}\" must be {}, not {}", key, wanted, dump(value));
  }
}

Words words_of(const std::string& key, const Json& value) {
  return value_of<Words>(key, value, "a list of strings");
}

Kernel kernel_of(const Json& json) {
  if (!json.is_object())
    throw Error("a kernel must be an object, not {}", dump(json));
  Kernel kernel;
  for (const auto& item : json.items()) {
    const std::string& key = item.key();
    if (Words* list = list_of(kernel, key)) {
      *list = words_of(key, item.value());
    } else if (std::string* text = text_of(kernel, key)) {
      *text = value_of<std::string>(key, item.value(), "a string");
    } else if (bool* flag = switch_of(kernel, key)) {
      *flag = value_of<bool>(key, item.value(), "true or false");
    } else if (key == "numerics") {
      kernel.numerics = Numerics::parse(words_of(key, item.value()));
    } else if (key == "attributes") {
      for (const auto& [name, value] : value_of<std::map<std::string, Json>>(
               key, item.value(), "an object")) {
        kernel.attributes.push_back(parse_attribute(
            name, value.is_string() ? value.get<std::string>() : dump(value)));
      }
    } else {
      throw Error(
          "\"{}\" is no key of a module (sources, library, flags, link_flags, "
          "kernels) or of a kernel (function, op, arguments, results, dtypes, "
          "attributes, numerics, device, batched, strided, grouped)",
          key);
    }
  }
  if (!kernel.op.empty()) require_core_op(kernel.op, kernel.attributes);
  return kernel;
}

Path existing(const Path& path) {
  if (!is_regular_file(path)) throw Error("there is no file {}", path.string());
  return absolute(path).lexically_normal();
}

void add_source(Module& module, const Path& path) {
  if (find_compiler(path) == nullptr) {
    throw Error("{} has none of the suffixes {}", path.string(),
                source_suffixes());
  }
  module.sources.push_back(existing(path));
}

void read_manifest(const Path& path, Module& module) {
  const std::string text = read_text(path);
  try {
    require_shallow_json(text);
    Json json = Json::parse(text, nullptr, true, true);
    if (!json.is_object()) throw Error("a manifest is one JSON object");
    const auto take = [&](const std::string& key) {
      Json value = json.value(key, Json::array());
      json.erase(key);
      return value;
    };
    for (const std::string& source : words_of("sources", take("sources"))) {
      add_source(module, module.folder / source);
    }
    if (json.contains("library")) {
      module.library =
          existing(module.folder / value_of<std::string>(
                                       "library", take("library"), "a string"));
    }
    module.flags = words_of("flags", take("flags"));
    module.link_flags = words_of("link_flags", take("link_flags"));
    const auto kernels =
        value_of<std::vector<Json>>("kernels", take("kernels"), "a list");
    // The keys that are left hold for every kernel.
    for (Json kernel : kernels) {
      if (kernel.is_object()) kernel.insert(json.begin(), json.end());
      module.kernels.push_back(kernel_of(kernel));
    }
    if (kernels.empty() && !json.empty())
      module.kernels.push_back(kernel_of(json));
  } catch (const Json::exception& error) {
    throw Error("{}:{}", path.string(), split_once(error.what(), ']').second);
  } catch (const Error& error) {
    throw Error("{}: {}", path.string(), error.what());
  }
}

std::string name_of_manifest(const Path& path) {
  const std::string file = path.filename();
  return file.ends_with(kManifestSuffix)
             ? file.substr(0, file.size() - kManifestSuffix.size())
             : path.stem().string();
}

// The one file beside a manifest that has its name.
Path namesake(const Module& module, const Path& manifest) {
  std::vector<Path> found;
  for (const auto& entry : std::filesystem::directory_iterator(module.folder)) {
    if (entry.path().stem() == module.name &&
        find_compiler(entry.path()) != nullptr) {
      found.push_back(entry.path());
    }
  }
  if (found.size() != 1) {
    throw Error("{}: list its \"sources\" or name its \"library\"",
                manifest.string());
  }
  return found[0];
}

Module module_at(const Path& given) {
  const Path path = existing(given);
  const bool is_manifest = is_json(path);
  Module module;
  module.name = name_of_manifest(path);
  module.folder = path.parent_path();
  const Path manifest =
      is_manifest
          ? path
          : module.folder / (module.name + std::string(kManifestSuffix));
  if (exists(manifest)) read_manifest(manifest, module);
  if (is_manifest) {
    if (module.sources.empty() && module.library.empty())
      add_source(module, namesake(module, path));
  } else if (find_compiler(path) == nullptr) {
    module.library = path;
  } else {
    module.library.clear();
    // A manifest that lists other sources describes a namesake of this one.
    if (!module.sources.empty() &&
        std::ranges::count(module.sources, path) == 0) {
      module = {module.name, module.folder, {}, {}, {}, {}, {}};
    }
    if (module.sources.empty()) add_source(module, path);
  }
  if (!module.library.empty()) module.sources.clear();
  return module;
}

// A manifest, or a source that has none.
std::map<std::string, Path> registered_files() {
  std::map<std::string, Path> files;
  for (const Path& folder : module_folders()) {
    std::map<std::string, Path> own;
    std::error_code absent;
    for (const auto& entry :
         std::filesystem::directory_iterator(folder, absent)) {
      if (entry.path().string().ends_with(kManifestSuffix)) {
        own[name_of_manifest(entry.path())] = entry.path();
      } else if (find_compiler(entry.path()) != nullptr &&
                 read_file(entry.path()).find("TVM_FFI_DLL_EXPORT") !=
                     std::string::npos) {
        own.emplace(entry.path().stem(), entry.path());
      }
    }
    files.merge(own);
  }
  return files;
}

}  // namespace

bool Kernel::takes(const std::string& argument) const {
  return std::ranges::count(arguments, argument, canonical_name) > 0;
}

const Value* Kernel::attribute(const std::string& name) const {
  const auto found = std::ranges::find(
      attributes, name,
      [](const Argument& one) { return canonical_name(one.name); });
  return found == attributes.end() ? nullptr : &found->value;
}

void Kernel::name_inputs() {
  for (const std::string& input : op_named(op).inputs) {
    const auto unnamed = std::ranges::find(arguments, "in");
    if (unnamed != arguments.end() && !takes(input)) *unnamed = input;
  }
}

void Kernel::set(const std::string& key, const std::string& value) {
  if (Words* list = list_of(*this, key)) {
    *list = split(value, ':');
  } else if (std::string* text = text_of(*this, key)) {
    *text = value;
  } else if (bool* flag = switch_of(*this, key)) {
    *flag = parse_switch(key, value);
  } else if (key == "numerics") {
    numerics = Numerics::parse(split(value, ':'));
  } else {
    attributes.insert(attributes.begin(), parse_attribute(key, value));
  }
}

bool names_a_source_module(const std::string& text) {
  return is_json(text) || find_compiler(text) != nullptr ||
         (text != "-" && !std::filesystem::exists(text) &&
          text.find_first_of("/.") == std::string::npos);
}

Module find_module(const std::string& text) {
  if (text.find_first_of("/.") != std::string::npos) return module_at(text);
  const std::map<std::string, Path> files = registered_files();
  if (const auto found = files.find(text); found != files.end())
    return module_at(found->second);
  Words names;
  for (const auto& entry : files) names.push_back(entry.first);
  throw Error("'{}' is neither a file nor a registered module ({})", text,
              join(names, ", "));
}

Words registered_module_files() {
  Words files;
  for (const auto& entry : registered_files()) files.push_back(entry.second);
  return files;
}

}  // namespace optape
