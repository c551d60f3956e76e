#pragma once

#include "engines/engine.h"

namespace optape {

// Runs any registered operator in the PyTorch worker, with the recorded
// strides, aliasing and numerics switches.
std::unique_ptr<Engine> make_torch_engine(const std::string& device,
                                          const EngineContext& context);

}  // namespace optape
