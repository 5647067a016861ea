add_library(embank_base STATIC bytes.cc)
target_link_libraries(embank_base PUBLIC
  absl::flat_hash_map absl::random_random absl::statusor absl::str_format absl::strings
  absl::synchronization absl::time Threads::Threads)

add_library(embank_storage STATIC
  background.cc checksum.cc db_statistics.cc
  drive.cc drive_catalog.cc drive_label.cc drive_roll.cc drive_set.cc
  envelope.cc erasure_code.cc erasure_file.cc erasure_set.cc fenced_drive.cc file_group.cc
  folder_drive.cc journal.cc journal_recovery.cc journal_segment.cc local_db.cc local_file.cc log.cc
  s3_client.cc s3_drive.cc s3_http.cc s3_reader.cc s3_request.cc s3_settings.cc s3_writer.cc
  s3_xml.cc storage.cc)
target_link_libraries(embank_storage
  PUBLIC embank_base
  PRIVATE embank_messages CURL::libcurl OpenSSL::Crypto PkgConfig::IsaL PkgConfig::RocksDB
    nlohmann_json::nlohmann_json pugixml::pugixml spdlog::spdlog)
