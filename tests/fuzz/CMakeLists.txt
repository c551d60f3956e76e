# The parsers lie in the lowest layers, so only those are built.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB parsers CONFIGURE_DEPENDS ${src}/core/*.cc ${src}/formats/*.cc ${src}/tape/*.cc
     ${src}/tools/compile_trace/log/*.cc ${src}/sources/tape_source.cc)
list(FILTER parsers EXCLUDE REGEX "/installation\\.cc$")
add_executable(optape_fuzz entry.cc parsers.cc ${parsers})
target_link_libraries(optape_fuzz PRIVATE optape_settings optape_dependencies)
set_target_properties(optape_fuzz PROPERTIES UNITY_BUILD OFF)
target_link_options(optape_fuzz PRIVATE -fsanitize=fuzzer)
