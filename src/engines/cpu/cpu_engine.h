#pragma once

#include "engines/engine.h"

namespace optape {

// Runs every bound operator in this process, on the core ops' fast forms.
std::unique_ptr<Engine> make_cpu_engine(const EngineContext& context);

}  // namespace optape
