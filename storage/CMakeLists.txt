add_library(embank_base STATIC base/bytes.cc)
target_link_libraries(embank_base PUBLIC
  absl::flat_hash_map absl::random_random absl::statusor absl::str_format absl::strings
  absl::synchronization absl::time Threads::Threads)

add_library(embank_storage STATIC
  base/executor.cc base/checksum.cc rocksdb/db_statistics.cc
  drive/drive.cc catalog/drive_catalog.cc pool/drive_label.cc pool/local_drive_monitor.cc erasure/drive_set.cc
  base/envelope.cc erasure/erasure_code.cc erasure/erasure_file.cc erasure/erasure_set.cc drive/fenced_drive.cc erasure/file_group.cc
  drive/folder_drive.cc journal/journal.cc journal/journal_recovery.cc journal/journal_segment.cc rocksdb/local_db.cc drive/local_file.cc base/log.cc
  s3/s3_client.cc s3/s3_drive.cc s3/s3_http.cc s3/s3_reader.cc s3/s3_request.cc s3/s3_settings.cc s3/s3_writer.cc
  s3/s3_xml.cc pool/storage.cc)
target_link_libraries(embank_storage
  PUBLIC embank_base
  PRIVATE embank_messages CURL::libcurl OpenSSL::Crypto PkgConfig::IsaL PkgConfig::RocksDB
    nlohmann_json::nlohmann_json pugixml::pugixml spdlog::spdlog)
