#pragma once

#include <string>
#include <string_view>

#include "core/call_json.h"

namespace optape {

// Fills a Mustache template from a folder's assets. An empty string counts as
// false. Control characters but line ends and tabs are spelled out.
std::string render(std::string_view asset, const Json& data);

}  // namespace optape
