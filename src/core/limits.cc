#include "core/limits.h"

#include "core/error.h"

namespace optape {

void require_shallow_json(std::string_view text) {
  int64_t depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      at += letter == '\\' ? 1 : 0;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > kDeepestJson) {
      throw InvalidCall("it nests deeper than {}", kDeepestJson);
    }
  }
}

}  // namespace optape
