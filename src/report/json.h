#pragma once

#include <string>

#include "core/result.h"

namespace optape {

// docs/commands.md lists the keys.
std::string results_as_json(const Results& results,
                            const std::string& trace_json = "");

std::string judgement_as_json(const CallResult& call);

}  // namespace optape
