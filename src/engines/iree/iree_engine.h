#pragma once

#include "engines/engine.h"

namespace optape {

// `device` is as IREE's --device takes it, or empty for the CPU.
std::unique_ptr<Engine> make_iree_engine(const std::string& device,
                                         const EngineContext& context);

}  // namespace optape
