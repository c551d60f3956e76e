#pragma once

#include <string>
#include <vector>

#include "core/call.h"
#include "core/file.h"
#include "core/text.h"

// Kernel modules and their manifests, which docs/modules.md describes.

namespace optape {

// What a library cannot tell about one of its functions. Any part may be empty.
struct Kernel {
  std::string function;
  std::string op;
  Words arguments;
  Words results;
  Words dtypes;
  Arguments attributes;
  Numerics numerics;
  std::string device;
  bool batched = false;
  bool strided = false;
  bool grouped = false;
  bool takes_any_dtype = false;  // Rather than `dtypes` being left out.
  bool is_deduced = false;       // Nobody declared `arguments`.

  // By any of the name's spellings.
  bool takes(const std::string& argument) const;
  const Value* attribute(const std::string& name) const;
  // Replaces each `in` of `arguments` by the next input of the op.
  void name_inputs();

  // Sets a key as a command line gives it; any other is an attribute.
  void set(const std::string& key, const std::string& value);
};

struct Module {
  std::string name;
  Path folder;  // Paths in its flags are relative to this.
  std::vector<Path> sources;
  Path library;  // In place of sources.
  Words flags;
  Words link_flags;
  std::vector<Kernel> kernels;
};

// Whether the text names a manifest, a source or a registered module.
bool names_a_source_module(const std::string& text);

// By the path of a manifest, a source or a library, or by a registered name.
Module find_module(const std::string& text);

// Their manifests or sources, by name. Of two with one name, the earlier on the
// path.
Words registered_module_files();

}  // namespace optape
