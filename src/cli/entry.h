#pragma once

// The command line, which the launcher finds in the library by this name.
extern "C" __attribute__((visibility("default"))) int optape_main(int argc,
                                                                  char** argv);
