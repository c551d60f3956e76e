cmake_minimum_required(VERSION 3.18)
project(softmax C)

# Found if the environment that holds optape is active.
find_package(optape REQUIRED)
add_executable(softmax softmax.c)
target_link_libraries(softmax PRIVATE optape::optape m)
