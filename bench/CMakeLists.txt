add_executable(embank_bench
  native/embank_contender.cc native/limits.cc native/main.cc native/rocksdb_contender.cc)
target_link_libraries(embank_bench PRIVATE
  embank_allocator embank_client nlohmann_json::nlohmann_json PkgConfig::RocksDB)

add_library(embank_slow_sync MODULE slow_sync.cc)
set_target_properties(embank_slow_sync PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(embank_bench embank_slow_sync)

add_executable(embank_transfer_bench transfer.cc)
target_compile_definitions(embank_transfer_bench PRIVATE EMBANK_BINARY="$<TARGET_FILE:embank>")
target_link_libraries(embank_transfer_bench PRIVATE
  embank_allocator embank_client embank_server_process embank_storage)
