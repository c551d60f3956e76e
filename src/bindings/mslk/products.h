#pragma once

#include "ops/lowering.h"

namespace optape {

// The products that torchao takes from MSLK, by whole names without the
// overload.
void add_mslk_products(BindingTable& table);

}  // namespace optape
