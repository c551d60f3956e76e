#pragma once

#include "engines/engine.h"

namespace optape {

// `device` is "cuda" or "cuda:N". Both throw Unavailable, with what is missing.
std::unique_ptr<Engine> make_cuda_engine(const std::string& device,
                                         const EngineContext& context);
std::string cuda_device_name(const std::string& device);

}  // namespace optape
