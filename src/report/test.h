#pragma once

#include "jobs/test/test.h"

namespace optape {

// `repeat` gives the words that run one probe again.
std::string test_as_text(
    const TestResults& test, bool uses_color,
    const std::function<std::string(const CallResult&)>& repeat);

// The member "test" of the JSON results.
std::string test_as_json(const TestResults& test);

}  // namespace optape
