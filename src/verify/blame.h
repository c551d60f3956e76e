#pragma once

#include <string>

#include "oracle/cuts.h"

// Says where in compiled code a wrong value was made.

namespace optape {

// "addmm's `mat1`"
std::string name_of_operand(const Graph& graph, const Cut& cut);

// The generated kernel, if it is known, and the nodes and source lines that lie
// between the value and the products before it.
std::string origin_of(const Graph& graph, NodeResult value,
                      const std::string& kernel);

}  // namespace optape
