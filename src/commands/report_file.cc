#include "commands/report_file.h"

#include <unistd.h>

#include <cstdlib>

#include "core/error.h"
#include "core/process.h"
#include "core/text.h"
#include "report/html.h"
#include "report/report_folder.h"

namespace optape {
namespace {

void open_in_browser(const Path& page) {
  const char* chosen = std::getenv("BROWSER");
  const bool has_display = std::getenv("DISPLAY") != nullptr ||
                           std::getenv("WAYLAND_DISPLAY") != nullptr;
  if (isatty(STDOUT_FILENO) == 0 || (chosen == nullptr && !has_display)) return;
  try {
    launch({{chosen != nullptr ? chosen : "xdg-open", absolute(page)},
            {},
            {{STDOUT_FILENO, STDERR_FILENO}},
            true});
  } catch (const Unavailable& error) {
    fmt::print(stderr, "optape: {}\n", error.what());
  }
}

}  // namespace

Path report_path(const Path& folder) { return folder / "index.html"; }

void require_room_for_report(const Path& folder) {
  const Path page = report_path(folder);
  if (exists(symlink_status(page)) && !is_html_report(page)) {
    throw UsageError(
        "{} is not optape's; move it, or choose another folder with -o",
        page.string());
  }
}

void announce_report(const Path& folder, bool opens_browser) {
  const Path page = report_path(folder);
  fmt::print(stderr, "optape: the report is {}\n", printable(page.string()));
  if (opens_browser) open_in_browser(page);
}

void publish_report(const Results& results, const Path& folder,
                    bool opens_browser) {
  publish_page(index_as_html({results.source, &results}), folder,
               opens_browser);
}

void publish_page(const std::string& html, const Path& folder,
                  bool opens_browser) {
  try {
    ReportFolder report(folder);
    report.write("index.html", html);
    report.commit(true);
  } catch (const std::exception& error) {
    throw Error("the report was not written: {}", error.what());
  }
  announce_report(folder, opens_browser);
}

}  // namespace optape
