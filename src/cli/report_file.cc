#include "cli/report_file.h"

#include <unistd.h>

#include <cstdlib>

#include "core/error.h"
#include "core/process.h"
#include "core/text.h"
#include "report/html.h"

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

void publish_report(const Results& results, const Path& folder,
                    bool opens_browser) {
  create_private_folder(folder);
  const Path page = report_path(folder);
  // A full disk must leave neither half a page nor a spoilt older one.
  const Path draft = folder / fmt::format(".index.html.{}", getpid());
  try {
    File(draft, File::Mode::kReplace).write(0, results_as_html(results));
    rename(draft, page);
  } catch (const std::exception& error) {
    std::error_code already_gone;
    remove(draft, already_gone);
    throw Error("the report was not written: {}", error.what());
  }
  fmt::print(stderr, "optape: the report is {}\n", printable(page.string()));
  if (opens_browser) open_in_browser(page);
}

}  // namespace optape
