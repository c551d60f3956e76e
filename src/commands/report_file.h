#pragma once

#include "core/file.h"
#include "core/result.h"

namespace optape {

Path report_path(const Path& folder);

// Throws UsageError if writing a report would replace someone else's file.
void require_room_for_report(const Path& folder);

// Says where the report is, and opens it if a person is there.
void announce_report(const Path& folder, bool opens_browser);

// Writes the report, and announces it.
void publish_report(const Results& results, const Path& folder,
                    bool opens_browser);

void publish_page(const std::string& html, const Path& folder,
                  bool opens_browser);

}  // namespace optape
