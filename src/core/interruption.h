#pragma once

#include <string>

namespace optape {

// From now on Ctrl-C, and any other request to end, first removes the scratch
// folders. For our own process alone, never for a recorded program.
void end_cleanly_on_signals();

// What ScratchFolder calls.
void remove_on_signal(const std::string& folder);
void keep_on_signal(const std::string& folder);

}  // namespace optape
