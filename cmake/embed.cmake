# Writes a C++ file that holds each asset as a string, named after its file.
function(optape_embed output)
  set(code "#include \"report/assets.h\"\n")
  foreach(asset IN LISTS ARGN)
    get_filename_component(name ${asset} NAME)
    string(MAKE_C_IDENTIFIER ${name} name)
    file(READ ${asset} content)
    string(APPEND code "const std::string_view optape::assets::${name} = "
                       "R\"asset(${content})asset\";\n")
  endforeach()
  file(WRITE ${output}.new "${code}")
  file(COPY_FILE ${output}.new ${output} ONLY_IF_DIFFERENT)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()
