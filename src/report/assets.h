#pragma once

#include <string_view>

// The files of src/report/assets, which the build embeds.

namespace optape::assets {

extern const std::string_view report_css;
extern const std::string_view report_html;
extern const std::string_view report_js;

}  // namespace optape::assets
