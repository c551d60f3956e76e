#pragma once

namespace optape {

// Lists the files of a report, so that no others are replaced or served.
inline constexpr const char* kReportManifest = ".optape-files";

}  // namespace optape
