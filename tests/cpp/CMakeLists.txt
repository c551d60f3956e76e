file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
add_executable(optape_tests ${tests})
target_link_libraries(optape_tests PRIVATE optape_objects GTest::gtest_main)
target_compile_options(optape_tests PRIVATE -O1)

include(GoogleTest)
gtest_discover_tests(optape_tests)
