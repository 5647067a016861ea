add_executable(embank_bench embank_contender.cc main.cc rocksdb_contender.cc)
target_link_libraries(embank_bench PRIVATE
  embank_allocator embank_client embank_server_process PkgConfig::RocksDB)
