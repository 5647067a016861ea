add_library(embank_base STATIC bytes.cc)
target_link_libraries(embank_base PUBLIC
  absl::flat_hash_map absl::random_random absl::statusor absl::str_format absl::strings
  absl::synchronization absl::time Threads::Threads)

add_library(embank_storage STATIC
  checksum.cc drive.cc drive_catalog.cc envelope.cc folder_drive.cc journal.cc journal_segment.cc
  local_db.cc local_file.cc log.cc)
target_link_libraries(embank_storage
  PUBLIC embank_base
  PRIVATE embank_messages PkgConfig::IsaL PkgConfig::RocksDB spdlog::spdlog)
