#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/call_json.h"
#include "core/text.h"

// JSON as Python writes it, from a log that may hold anything. nlohmann::json
// does the parsing, after one pass here has put quotes around bare NaN and
// Infinity. simdjson would not spare that pass, which also re-indents a payload
// without changing the digits of its numbers.

namespace optape {

// The text as standard JSON, with bare NaN and Infinity in quotes. `indent`
// below 0 puts it on one line. Nothing if it is not JSON, or absurdly deep.
std::optional<std::string> reformat_json(std::string_view text, int indent);

// Null if it is not JSON.
Json parse_loosely(std::string_view text);

// These give null, "", 0 or no words where the key or its type is wrong.
const Json& member(const Json& object, std::string_view key);
std::string text_at(const Json& object, std::string_view key);
double number_at(const Json& object, std::string_view key);
int64_t integer_at(const Json& object, std::string_view key);
Words words_of(const Json& array);

// A string as it is, null as "", and anything else as JSON.
std::string plain_text(const Json& value);

}  // namespace optape
