// For libFuzzer. FUZZED_PARSER names one of parsers.cc.

#include <cstdint>
#include <cstdlib>

#include "parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const parser = std::getenv("FUZZED_PARSER");
  optape::parses(parser != nullptr ? parser : "",
                 {reinterpret_cast<const char*>(data), size});
  return 0;
}
