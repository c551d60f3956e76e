# Adds each asset to the target as a string, which the generated `header`
# declares in optape::assets under the name of its file.
function(optape_embed target header)
  set(declarations "#pragma once\n#include <string_view>\n")
  set(code "#include \"${header}\"\n")
  foreach(asset IN LISTS ARGN)
    get_filename_component(name ${asset} NAME)
    string(MAKE_C_IDENTIFIER ${name} name)
    file(READ ${asset} content)
    string(APPEND declarations
           "namespace optape::assets { extern const std::string_view ${name}; }\n")
    string(APPEND code "const std::string_view optape::assets::${name} = "
                       "R\"asset(${content})asset\";\n")
  endforeach()
  set(folder ${PROJECT_BINARY_DIR}/embedded)
  file(CONFIGURE OUTPUT ${folder}/${header} CONTENT "@declarations@" @ONLY)
  file(CONFIGURE OUTPUT ${folder}/${target}.cc CONTENT "@code@" @ONLY)
  target_sources(${target} PRIVATE ${folder}/${target}.cc)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()
