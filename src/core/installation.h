#pragma once

#include <string>

#include "core/file.h"

namespace optape {

std::string_view version();
// Of the source that this was built from, or nothing.
std::string_view git_commit();

// The folder of the Python package, in which this library lies.
Path package_folder();

// The interpreter for workers: OPTAPE_PYTHON, else the one that the package is
// installed for, else python3 on PATH.
std::string default_python();

// "run: python -m pip install 'optape[iree]'"
std::string install_advice(std::string_view extra);

// A file of an optional wheel, by its path within site-packages, as that
// interpreter would find it. Throws Unavailable, with the command that installs
// optape's `extra`.
Path find_in_extra(const Path& file, std::string_view extra);

}  // namespace optape
