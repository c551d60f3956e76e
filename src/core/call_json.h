#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/call.h"

// Calls as JSON: the form in which they cross the C API and reach workers.
// docs/c-api.md describes it. Elements travel apart, one buffer for each
// tensor that is not absent, in the order in which the tensors appear.

namespace optape {

using Json = nlohmann::ordered_json;

// Broken UTF-8 is replaced rather than refused.
std::string dump(const Json& json, int indent = -1);
// JSON has no NaN or infinity; those become the strings "nan", "inf", "-inf".
Json real_to_json(double number);

Json to_json(const Value& value);
Json to_json(const Arguments& arguments);
Json to_json(const Outcome& outcome);
Json to_json(const Origin& origin);
Json to_json(const Invocation& invocation);
Json to_json(const Call& call);

// These throw InvalidCall. Each tensor that is not absent gets a `data` with
// the described layout and no memory yet.
Call parse_call(std::string_view text);
Outcome parse_outcome(std::string_view text);
// Nothing for a graph of version 1, which only PyTorch can read.
std::optional<Graph> parse_graph(std::string_view text);
Site parse_site(std::string_view text);

// The tensors that have a buffer, in the order of the buffers.
std::vector<TensorValue*> buffered_tensors(Arguments& arguments);
std::vector<TensorValue*> buffered_tensors(Outcome& outcome);

}  // namespace optape
