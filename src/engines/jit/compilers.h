#pragma once

#include "core/file.h"
#include "core/text.h"

namespace optape {

// A row of the table of compilers. Each takes GCC's -c, -o, -MD and -shared.
struct Compiler {
  Words suffixes;
  std::string device;  // Where its kernels expect their tensors.
  std::string default_program;
  std::string program_variable;
  std::string
      toolkit_variable;  // Or its default, whose bin may hold the program.
  Path default_toolkit;
  std::string flags_variable;
  Words (*flags)();
  Words (*link_flags)();

  // With any launcher before it, as in CXX="ccache g++".
  Words program() const;
};

// Null for a file that is no source.
const Compiler* find_compiler(const Path& source);
// The one that links these sources: a vendor's, if any needs it.
const Compiler& linker_of(const std::vector<Path>& sources);
// ".cc, .cpp, ..."
std::string source_suffixes();

}  // namespace optape
