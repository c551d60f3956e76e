#include "commands/standard_output.h"

#include <cerrno>
#include <cstdio>

#include "core/error.h"
#include "core/text.h"

namespace optape {
namespace {

// The C library drops what it could not write, so a later flush succeeds.
int first_error = 0;

}  // namespace

void flush_output() {
  std::fflush(stdout);
  if (std::ferror(stdout) != 0 && first_error == 0)
    first_error = errno != 0 ? errno : EIO;
}

void require_output_written() {
  flush_output();
  if (first_error != 0)
    throw Error("cannot write the output: {}", system_message(first_error));
}

}  // namespace optape
