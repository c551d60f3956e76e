cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(optape VERSION ${version} LANGUAGES C CXX)

option(OPTAPE_BUILD_TESTS "Build the C++ tests" OFF)
option(OPTAPE_BUILD_FUZZER "Build the parsers for libFuzzer, and nothing else" OFF)
option(CMAKE_UNITY_BUILD "Compile several files as one, which parses each header once" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let a second checkout share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/layers.cmake)

add_library(optape_settings INTERFACE)
target_include_directories(optape_settings INTERFACE src include)
target_compile_options(optape_settings INTERFACE -Wall -Wextra -Wshadow
                       -fno-math-errno -fno-trapping-math)
# GCC 12 sees overlapping copies in std::string's operator+ that are not there.
target_compile_options(optape_settings INTERFACE
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

if(OPTAPE_BUILD_FUZZER)
  add_subdirectory(tests/fuzz)
  return()
endif()

# From the bottom up. See docs/architecture.md.
optape_layer(core)
optape_layer(formats USES core)
optape_layer(kernels USES core)
optape_layer(tape USES core)
optape_layer(ops USES kernels)
optape_layer(bindings USES ops formats COLD HOT aten/int4.cc)
optape_layer(generate USES bindings COLD HOT values.cc profile.cc)
optape_layer(oracle USES bindings COLD HOT noise.cc arithmetic.cc spread.cc windows.cc)
optape_layer(engines USES bindings tape COLD HOT worker/renewal.cc kernel/launch.cc kernel/fenced_buffer.cc)
optape_layer(sources USES bindings tape COLD)
optape_layer(verify USES engines oracle COLD HOT comparison.cc heuristics.cc)
optape_layer(jobs USES verify sources generate COLD HOT diff/distance.cc shrink/cutting.cc)
optape_layer(report USES jobs COLD)
optape_layer(commands USES report COLD)
optape_layer(tools/compile_trace USES commands COLD HOT log/log_reader.cc log/loose_json.cc)
optape_layer(tools/dumps USES commands COLD)
optape_layer(tools/matmul_tests USES commands COLD HOT data.cc)
optape_layer(tools/perfdb USES commands COLD)
optape_layer(tools/run_module USES commands COLD)
set(tested_layers ${layers})
optape_layer(capi/recorder USES tape)
optape_layer(capi USES recorder report COLD WITHOUT /recorder/)
list(TRANSFORM tested_layers REPLACE ^optape_ "" OUTPUT_VARIABLE below_cli)
optape_layer(cli USES ${below_cli} COLD WITHOUT "/(launcher|server).cc$")

if(EXISTS ${PROJECT_SOURCE_DIR}/.git)
  execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  file(GLOB history .git/logs/HEAD)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${history})
endif()

set_source_files_properties(src/core/installation.cc PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON COMPILE_DEFINITIONS
    "OPTAPE_VERSION=\"${PROJECT_VERSION}\";OPTAPE_GIT_COMMIT=\"${commit}\"")

# Both are loaded into users' programs, and export the C API alone. A recorded
# program needs only the second.
add_library(optape SHARED)
target_link_libraries(optape PRIVATE ${layers})
add_library(recorder SHARED)
target_link_libraries(recorder PRIVATE ${optape_recorder_closure})
set_target_properties(recorder PROPERTIES OUTPUT_NAME optape_recorder)
foreach(library optape recorder)
  target_link_options(${library} PRIVATE LINKER:--no-undefined LINKER:--as-needed
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endforeach()

add_executable(optape_launcher src/cli/launcher.cc)
target_link_libraries(optape_launcher PRIVATE optape_settings ${CMAKE_DL_LIBS})
set_target_properties(optape_launcher PROPERTIES OUTPUT_NAME optape)

add_executable(optape-server src/cli/server.cc)
target_link_libraries(optape-server PRIVATE optape_settings optape_http)

# The prefix is a folder on Python's path, and receives the package.
install(TARGETS optape recorder optape_launcher optape-server DESTINATION optape
        COMPONENT optape)
install(DIRECTORY include modules shim DESTINATION optape COMPONENT optape)
install(FILES src/capi/recorder/hook.h DESTINATION optape/shim COMPONENT optape)
install(FILES src/engines/cuda/kernels.cu src/engines/cuda/parameters.h
        DESTINATION optape/cuda COMPONENT optape)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(optapeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
set(package_files cmake/optapeConfig.cmake ${PROJECT_BINARY_DIR}/optapeConfigVersion.cmake)
install(FILES ${package_files} DESTINATION optape/cmake COMPONENT optape)
if(SKBUILD)
  # CMake looks beside each bin on PATH, so an active environment is enough.
  install(FILES ${package_files} DESTINATION ${SKBUILD_DATA_DIR}/share/cmake/optape
          COMPONENT optape)
  install(TARGETS optape_launcher DESTINATION ${SKBUILD_SCRIPTS_DIR}
          COMPONENT optape)
else()
  install(DIRECTORY python/optape DESTINATION . COMPONENT optape
          PATTERN __pycache__ EXCLUDE)
  # For a prefix such as /opt/optape, which has no Python.
  install(TARGETS optape_launcher DESTINATION bin COMPONENT system)
  install(FILES ${package_files} DESTINATION share/cmake/optape COMPONENT system)
endif()

if(OPTAPE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp EXCLUDE_FROM_ALL)
endif()
