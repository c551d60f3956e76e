#pragma once

#include <string>

#include "core/file.h"

namespace optape {

// The folder of the Python package, in which this library lies.
Path package_folder();

// The interpreter for workers: OPTAPE_PYTHON, else the one that the package is
// installed for, else python3 on PATH.
std::string default_python();

}  // namespace optape
