# find_package(optape) gives the targets optape::optape and optape::recorder. This
# file lies both in the Python package, and in share/cmake/optape of the
# environment that holds it.
file(GLOB optape_libraries
     ${CMAKE_CURRENT_LIST_DIR}/../liboptape.so
     ${CMAKE_CURRENT_LIST_DIR}/../../../optape/liboptape.so
     ${CMAKE_CURRENT_LIST_DIR}/../../../lib*/python3*/*-packages/optape/liboptape.so)
if(NOT optape_libraries)
  set(optape_FOUND FALSE)
  set(optape_NOT_FOUND_MESSAGE
      "liboptape.so is not near ${CMAKE_CURRENT_LIST_DIR}; set optape_DIR to the cmake_dir of `optape show-config`")
elseif(NOT TARGET optape::optape)
  list(GET optape_libraries 0 optape_library)
  get_filename_component(optape_library ${optape_library} REALPATH)
  get_filename_component(optape_folder ${optape_library} DIRECTORY)
  add_library(optape::optape SHARED IMPORTED)
  add_library(optape::recorder SHARED IMPORTED)
  set_target_properties(optape::optape PROPERTIES IMPORTED_LOCATION ${optape_library})
  set_target_properties(optape::recorder PROPERTIES
      IMPORTED_LOCATION ${optape_folder}/liboptape_recorder.so)
  set_target_properties(optape::optape optape::recorder PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES ${optape_folder}/include)
endif()
