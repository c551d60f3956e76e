#pragma once

#include "core/file.h"
#include "core/text.h"

// What the environment says about building. docs/environment.md lists the
// variables.

namespace optape {

// Where builds are cached.
Path jit_folder();
// Where `build-modules` puts libraries.
Path aot_folder();
// The folders of registered modules: the user's first, and then ours.
std::vector<Path> module_folders();

// Throws Unavailable if building is forbidden.
void require_jit(const std::string& what);
bool jit_is_verbose();

// The words of a variable such as OPTAPE_EXTRA_CFLAGS.
Words flags_from(const std::string& variable);

// The instruction set that code is built for, such as x86-64-v3.
std::string cpu_architecture();
// Sorted, as "80", "90a" or "90+PTX". With no list set, those of the devices.
Words cuda_architectures();
Words musa_architectures();

}  // namespace optape
