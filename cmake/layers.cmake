# Makes the target optape_NAME of the sources in src/NAME, and appends it to
# `layers`.
#
# A COLD layer spends its time in the layers below, so optimising it fully would
# only double its build time. HOT names the files in it that loop over elements.
function(optape_layer name)
  cmake_parse_arguments(layer COLD "" "HOT;WITHOUT" ${ARGN})
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  list(TRANSFORM layer_HOT PREPEND ${folder}/)
  list(TRANSFORM layer_WITHOUT PREPEND ${folder}/)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(REMOVE_ITEM sources "" ${layer_WITHOUT})
  string(MAKE_C_IDENTIFIER optape_${name} target)
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PUBLIC optape_settings optape_dependencies
                                         ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 10)
  if(layer_COLD)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
    set_source_files_properties(${layer_HOT} PROPERTIES
                                COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
  endif()
  foreach(source ${sources})
    # Highway compiles such a file by including it again for each instruction set.
    file(STRINGS ${source} includes_itself REGEX "define HWY_TARGET_INCLUDE")
    if(includes_itself)
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
  set(layers ${layers} ${target} PARENT_SCOPE)
endfunction()
