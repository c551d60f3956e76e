#pragma once

namespace optape {

// Flushes stdout. A failure is kept for require_output_written, so that the
// command still writes its files.
void flush_output();

// Flushes stdout, and throws Error if any of it could not be written.
void require_output_written();

}  // namespace optape
