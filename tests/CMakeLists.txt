add_library(embank_server_process STATIC support/server_process.cc)
target_compile_definitions(embank_server_process PRIVATE EMBANK_BINARY="$<TARGET_FILE:embank>")
target_link_libraries(embank_server_process PRIVATE embank_base)
add_dependencies(embank_server_process embank)

# tests/python/test_client_retries.py looks for this beside `embank`.
add_executable(embank_client_driver support/client_driver.cc)
target_link_libraries(embank_client_driver PRIVATE embank_client)

find_package(GTest CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
include(GoogleTest)

add_executable(embank_tests
  support/etcd_process.cc support/faulty_drive.cc support/memory_etcd.cc support/rot.cc
  support/test_machine.cc support/test_store.cc
  cpp/executor_test.cc cpp/cache_test.cc cpp/catalog_test.cc cpp/client_routing_test.cc
  cpp/client_background_test.cc cpp/client_test.cc cpp/damage_test.cc
  cpp/drive_test.cc cpp/erasure_test.cc
  cpp/failure_domains_test.cc cpp/golden_test.cc cpp/interruption_test.cc cpp/journal_tail_test.cc
  cpp/journal_test.cc cpp/local_db_test.cc cpp/memory_gate_test.cc cpp/model_test.cc
  cpp/overflow_test.cc cpp/placement_test.cc cpp/redaction_test.cc cpp/redundancy_test.cc
  cpp/pruning_test.cc cpp/shared_journal_test.cc cpp/store_test.cc cpp/table_test.cc
  cpp/transaction_test.cc cpp/migration_test.cc cpp/snapshot_test.cc cpp/spare_segments_test.cc cpp/container_test.cc
  cpp/row_packing_test.cc cpp/background_pause_test.cc cpp/journal_reading_test.cc)
target_compile_options(embank_tests PRIVATE -O1 -Wno-sign-compare -Wno-dangling-else)
target_link_libraries(embank_tests PRIVATE
  embank_client embank_server embank_server_process
  GTest::gmock GTest::gtest_main hwy::hwy nlohmann_json::nlohmann_json)
gtest_discover_tests(embank_tests
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)

# These share one process, since the S3 server takes seconds to start.
add_executable(embank_s3_tests
  support/faulty_drive.cc support/s3_script.cc support/test_machine.cc
  cpp/drive_test.cc cpp/s3_drive_test.cc)
target_compile_options(embank_s3_tests PRIVATE -O1 -Wno-sign-compare -Wno-dangling-else)
target_link_libraries(embank_s3_tests PRIVATE
  embank_storage GTest::gmock GTest::gtest_main ${CIVETWEB_LIBRARY})
add_test(NAME S3WithoutServer COMMAND embank_s3_tests --gtest_filter=S3SettingsTest.*:S3FaultTest.*)
add_test(NAME S3WithServer
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/python/s3_server.py
    $<TARGET_FILE:embank_s3_tests> --gtest_filter=*/s3:S3DriveTest.*)
set_tests_properties(S3WithoutServer S3WithServer PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
