#pragma once

#include <string>

#include "core/call_json.h"
#include "core/result.h"

namespace optape {

Json notices_json(const std::vector<Notice>& notices);

// `member` is one more key and its value, as JSON.
std::string results_as_json(const Results& results,
                            const std::string& member = "");

std::string judgement_as_json(const CallResult& call);

}  // namespace optape
