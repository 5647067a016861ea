add_executable(embank_bench
  bags.cc embank_contender.cc main.cc rocksdb_contender.cc rows.cc witness.cc)
target_link_libraries(embank_bench PRIVATE
  embank_allocator embank_client embank_server_process PkgConfig::RocksDB)

add_executable(embank_transfer_bench transfer.cc)
target_compile_definitions(embank_transfer_bench PRIVATE EMBANK_BINARY="$<TARGET_FILE:embank>")
target_link_libraries(embank_transfer_bench PRIVATE
  embank_allocator embank_client embank_server_process embank_storage)
