#pragma once

#include "jobs/export/reproducer.h"

namespace optape {

struct Script {
  std::string text;
  Arguments tensors;  // For the safetensors file that it reads.
};

// A Python program, or a file for pytest, that needs no optape.
Script script_of(const Reproducer& test, const std::string& data_file,
                 bool is_for_pytest);

}  // namespace optape
