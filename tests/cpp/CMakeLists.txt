file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
add_executable(optape_tests ${tests} ../fuzz/parsers.cc ../fuzz/entry.cc)
target_include_directories(optape_tests PRIVATE ../fuzz)
target_link_libraries(optape_tests PRIVATE ${tested_layers} GTest::gtest_main rapidcheck)
if(rapidcheck_SOURCE_DIR)
  target_include_directories(optape_tests SYSTEM PRIVATE
                             ${rapidcheck_SOURCE_DIR}/extras/gtest/include)
endif()
target_compile_options(optape_tests PRIVATE $<$<CONFIG:Release>:-O1>)

include(GoogleTest)
gtest_discover_tests(optape_tests)
