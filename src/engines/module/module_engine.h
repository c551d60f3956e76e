#pragma once

#include "engines/engine.h"

namespace optape {

// `text` is PATH[,KEY=VALUE...], where the keys are those of a manifest.
std::unique_ptr<Engine> make_module_engine(const std::string& text,
                                           const EngineContext& context);

}  // namespace optape
