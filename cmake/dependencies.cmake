# Each library comes from the system at Debian 12's version or newer. Where it
# is missing, a pinned release is fetched and linked statically.
include(CheckCXXSourceCompiles)
include(FetchContent)

set(BUILD_SHARED_LIBS OFF)
# Some of the pinned releases predate CMake 4.
set(CMAKE_POLICY_VERSION_MINIMUM 3.5)

# Sets NAME_SOURCE_DIR. `SOURCE_SUBDIR none` fetches without building.
macro(optape_fetch name repository tag)
  message(STATUS "${name} is not installed; fetching ${repository} ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}
                       GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

add_library(optape_dependencies INTERFACE)

# For libraries with no CMake build. Only their releases have `configure`.
function(optape_fetch_release name url)
  message(STATUS "${name} is not installed; fetching ${url}")
  FetchContent_Declare(${name} SOURCE_SUBDIR none URL ${url})
  FetchContent_MakeAvailable(${name})
  set(prefix ${${name}_BINARY_DIR})
  if(NOT EXISTS ${prefix}/lib/lib${name}.a)
    execute_process(COMMAND ./configure --prefix=${prefix} --libdir=${prefix}/lib
                    --with-pic --enable-static --disable-shared ${ARGN}
                    WORKING_DIRECTORY ${${name}_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND make install
                    WORKING_DIRECTORY ${${name}_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
  endif()
  target_include_directories(optape_dependencies SYSTEM INTERFACE ${prefix}/include)
  target_link_libraries(optape_dependencies INTERFACE ${prefix}/lib/lib${name}.a)
endfunction()

find_package(fmt 9.1 QUIET)
if(NOT fmt_FOUND)
  optape_fetch(fmt fmtlib/fmt 9.1.0)
endif()

find_package(nlohmann_json 3.11.2 QUIET)
if(NOT nlohmann_json_FOUND)
  optape_fetch(json nlohmann/json v3.11.2)
endif()

find_package(CLI11 2.1.2 QUIET)
if(NOT CLI11_FOUND)
  optape_fetch(cli11 CLIUtils/CLI11 v2.1.2)
endif()

find_package(TBB 2021.8 QUIET)
if(NOT TBB_FOUND)
  foreach(option TBB_TEST TBB_STRICT TBBMALLOC_BUILD)
    set(${option} OFF CACHE BOOL "")
  endforeach()
  optape_fetch(tbb uxlfoundation/oneTBB v2021.8.0)
endif()

find_package(hwy 1.0.3 QUIET)
if(NOT hwy_FOUND)
  foreach(option TESTS EXAMPLES CONTRIB INSTALL)
    set(HWY_ENABLE_${option} OFF CACHE BOOL "")
  endforeach()
  optape_fetch(highway google/highway 1.0.3)
  add_library(hwy::hwy ALIAS hwy)
endif()

find_package(ZLIB 1.2.11 QUIET)
if(NOT ZLIB_FOUND)
  set(SKIP_INSTALL_ALL ON)
  set(ZLIB_BUILD_EXAMPLES OFF CACHE BOOL "")
  optape_fetch(zlib madler/zlib v1.3.1)
  add_library(ZLIB::ZLIB ALIAS zlibstatic)
endif()

target_link_libraries(optape_dependencies INTERFACE fmt::fmt ZLIB::ZLIB
    nlohmann_json::nlohmann_json CLI11::CLI11 TBB::tbb hwy::hwy)

# Kernels keep vectors in arrays, which rules out those of unknown length. x86
# without AVX2 gets the portable code.
target_compile_definitions(optape_dependencies INTERFACE
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

find_path(MUSTACHE_INCLUDE_DIR mustache.hpp PATH_SUFFIXES kainjow)
if(NOT MUSTACHE_INCLUDE_DIR)
  optape_fetch(mustache kainjow/Mustache v4.1 SOURCE_SUBDIR none)
  set(MUSTACHE_INCLUDE_DIR ${mustache_SOURCE_DIR})
endif()
target_include_directories(optape_dependencies SYSTEM
                           INTERFACE ${MUSTACHE_INCLUDE_DIR})

# xxHash is more than twice as fast through its x86 dispatcher, which not every
# distribution builds.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(xxhash QUIET IMPORTED_TARGET libxxhash>=0.8.1)
  pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc>=2.9)
  pkg_check_modules(zstd QUIET IMPORTED_TARGET libzstd>=1.5.4)
  pkg_check_modules(md QUIET IMPORTED_TARGET libmd>=1.0.4)
  pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib>=0.11.4)
endif()
if(xxhash_FOUND)
  target_link_libraries(optape_dependencies INTERFACE PkgConfig::xxhash)
  block()
    set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
    check_cxx_source_compiles("#include <xxh_x86dispatch.h>
        int main() { return XXH3_128bits(nullptr, 0).low64 == 0; }"
        XXHASH_DISPATCHES)
  endblock()
else()
  optape_fetch(xxhash Cyan4973/xxHash v0.8.1 SOURCE_SUBDIR none)
  add_library(xxhash STATIC ${xxhash_SOURCE_DIR}/xxhash.c)
  target_include_directories(xxhash SYSTEM PUBLIC ${xxhash_SOURCE_DIR})
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_sources(xxhash PRIVATE ${xxhash_SOURCE_DIR}/xxh_x86dispatch.c)
    set(XXHASH_DISPATCHES ON)
  endif()
  target_link_libraries(optape_dependencies INTERFACE xxhash)
endif()
if(XXHASH_DISPATCHES)
  target_compile_definitions(optape_dependencies INTERFACE OPTAPE_XXHASH_DISPATCH)
endif()

if(hwloc_FOUND)
  target_link_libraries(optape_dependencies INTERFACE PkgConfig::hwloc)
else()
  optape_fetch_release(hwloc
      https://download.open-mpi.org/release/hwloc/v2.9/hwloc-2.9.0.tar.gz
      --disable-io --disable-libxml2 --disable-libudev --disable-cairo)
endif()

if(zstd_FOUND)
  target_link_libraries(optape_dependencies INTERFACE PkgConfig::zstd)
else()
  set(ZSTD_BUILD_PROGRAMS OFF CACHE BOOL "")
  set(ZSTD_BUILD_SHARED OFF CACHE BOOL "")
  optape_fetch(zstd facebook/zstd v1.5.4 SOURCE_SUBDIR build/cmake)
  target_include_directories(optape_dependencies SYSTEM INTERFACE ${zstd_SOURCE_DIR}/lib)
  target_link_libraries(optape_dependencies INTERFACE libzstd_static)
endif()

if(md_FOUND)
  target_link_libraries(optape_dependencies INTERFACE PkgConfig::md)
else()
  optape_fetch_release(md https://libbsd.freedesktop.org/releases/libmd-1.0.4.tar.xz)
endif()

# Only libarchive's tar code is linked, statically. Its shared library would
# load XML, ICU and cryptography at every start, and add them to the wheel.
find_library(ARCHIVE_LIBRARY libarchive.a)
find_path(ARCHIVE_INCLUDE_DIR archive.h)
if(ARCHIVE_LIBRARY AND ARCHIVE_INCLUDE_DIR)
  target_include_directories(optape_dependencies SYSTEM INTERFACE ${ARCHIVE_INCLUDE_DIR})
  target_link_libraries(optape_dependencies INTERFACE ${ARCHIVE_LIBRARY})
else()
  optape_fetch_release(archive
      https://github.com/libarchive/libarchive/releases/download/v3.7.7/libarchive-3.7.7.tar.xz
      --disable-bsdtar --disable-bsdcpio --disable-bsdcat --disable-bsdunzip
      --without-xml2 --without-expat --without-openssl)
endif()
target_link_options(optape_dependencies INTERFACE
                    LINKER:--gc-sections LINKER:--exclude-libs,libarchive.a)

# Only the server links this: it brings OpenSSL, which would slow every start
# and be loaded into users' programs.
add_library(optape_http INTERFACE)
if(httplib_FOUND)
  target_link_libraries(optape_http INTERFACE PkgConfig::httplib)
else()
  optape_fetch(httplib yhirose/cpp-httplib v0.11.4 SOURCE_SUBDIR none)
  target_include_directories(optape_http SYSTEM INTERFACE ${httplib_SOURCE_DIR})
endif()
find_package(Threads REQUIRED)
target_link_libraries(optape_http INTERFACE Threads::Threads)

if(OPTAPE_BUILD_TESTS)
  find_package(GTest 1.12 QUIET)
  if(NOT GTest_FOUND)
    optape_fetch(googletest google/googletest release-1.12.1)
  endif()
  find_package(rapidcheck QUIET)
  if(NOT rapidcheck_FOUND)
    optape_fetch(rapidcheck emil-e/rapidcheck master)
  endif()
endif()
