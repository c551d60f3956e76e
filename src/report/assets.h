#pragma once

#include <string_view>

// The files of src/report/assets, which the build embeds.

namespace optape::assets {

extern const std::string_view compile_html;
extern const std::string_view diff_html;
extern const std::string_view finding_html;
extern const std::string_view graphs_html;
extern const std::string_view graphs_js;
extern const std::string_view overview_html;
extern const std::string_view overview_js;
extern const std::string_view page_html;
extern const std::string_view pages_js;
extern const std::string_view provenance_html;
extern const std::string_view report_css;
extern const std::string_view report_html;
extern const std::string_view report_js;
extern const std::string_view reproducer_py_in;
extern const std::string_view trace_css;

}  // namespace optape::assets
