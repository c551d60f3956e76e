// What optape's own two hooks need of the recorder, beyond the C API. Other
// programs must not rely on it. src/tape/recorder.h describes each function.

#pragma once

#include "optape/optape.h"

extern "C" {

enum { OPTAPE_NOT_HELD, OPTAPE_HOLD_WANTED, OPTAPE_HELD };

OPTAPE_API int optape_hook_holding(optape_recorder* recorder,
                                   const void* elements, const void* storage);
OPTAPE_API int optape_hook_hold(optape_recorder* recorder, const void* storage);
OPTAPE_API int optape_hook_release(optape_recorder* recorder,
                                   const void* storage, int is_readable);
OPTAPE_API int optape_hook_confirm(optape_recorder* recorder);

OPTAPE_API int optape_hook_read_devices_with(
    optape_recorder* recorder,
    const void* (*fingerprints)(const void*, int64_t, int64_t),
    const void* (*copy)(const void*, const int64_t*, int64_t));

// The processor time of these threads together, which differs between two
// moments if any of them ran or ended.
OPTAPE_API int64_t optape_hook_time_of_threads(const int64_t* ids,
                                               int64_t count);
}
