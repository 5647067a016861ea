find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_executable(embank_formats_tests bundle_test.cc table_files_test.cc)
target_compile_options(embank_formats_tests PRIVATE -O1 -Wno-sign-compare -Wno-dangling-else)
target_link_libraries(embank_formats_tests PRIVATE
  embank_formats GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json)
gtest_discover_tests(embank_formats_tests
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
