# Makes the target optape_NAME of the sources in src/FOLDER, with any files of
# its folder `assets` embedded, and appends it to `layers`.
#
# USES lists the layers directly below it. A COLD layer spends its time in
# those, so optimising it fully would only double its build time; HOT names the
# files in it that loop over elements. WITHOUT is a pattern of files to leave out.
function(optape_layer folder)
  cmake_parse_arguments(layer COLD WITHOUT "USES;HOT" ${ARGN})
  get_filename_component(name ${folder} NAME)
  set(target optape_${name})
  set(root ${PROJECT_SOURCE_DIR}/src/${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/*.cc)
  if(layer_WITHOUT)
    list(FILTER sources EXCLUDE REGEX "${layer_WITHOUT}")
  endif()
  add_library(${target} OBJECT ${sources})
  file(GLOB assets CONFIGURE_DEPENDS ${root}/assets/*)
  if(assets)
    optape_embed(${target} ${folder}/assets.h ${assets})
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/embedded)
  target_link_libraries(${target} PUBLIC optape_settings optape_dependencies ${CMAKE_DL_LIBS})
  if(layer_COLD)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
    list(TRANSFORM layer_HOT PREPEND ${root}/)
    set_source_files_properties(${layer_HOT} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
  endif()

  # The files of one folder are compiled as one, so their private names must differ.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source ${sources})
    get_filename_component(group ${source} DIRECTORY)
    get_filename_component(group ${group} NAME)
    # Highway compiles such a file by including it again for each instruction set.
    file(STRINGS ${source} includes_itself REGEX "define HWY_TARGET_INCLUDE")
    get_source_file_property(own_options ${source} COMPILE_OPTIONS)
    if(NOT includes_itself AND NOT own_options)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()

  set(closure ${target})
  foreach(lower ${layer_USES})
    list(APPEND closure ${optape_${lower}_closure})
  endforeach()
  list(REMOVE_DUPLICATES closure)
  set(${target}_closure ${closure} PARENT_SCOPE)
  set(layers ${layers} ${target} PARENT_SCOPE)
  # This links only if the layer needs nothing but those below it.
  if(OPTAPE_BUILD_TESTS)
    add_library(${target}_alone MODULE EXCLUDE_FROM_ALL)
    target_link_libraries(${target}_alone PRIVATE ${closure})
    target_link_options(${target}_alone PRIVATE LINKER:--no-undefined)
    add_dependencies(link-layers ${target}_alone)
  endif()
endfunction()

add_custom_target(link-layers)
