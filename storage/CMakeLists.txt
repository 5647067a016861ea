# The part that the C++ client links too. It needs nothing but Abseil.
add_library(embank_base STATIC
  base/bytes.cc base/clock.cc base/container.cc base/executor.cc base/random.cc base/thread.cc)
target_link_libraries(embank_base PUBLIC
  absl::flat_hash_map absl::random_random absl::statusor absl::str_format absl::strings
  absl::synchronization absl::time Threads::Threads)

add_library(embank_storage STATIC
  base/background_pause.cc base/checksum.cc base/envelope.cc base/invariant.cc base/log.cc
  drive/drive.cc drive/fenced_drive.cc drive/file_checksum.cc drive/filesystem.cc
  drive/folder_drive.cc drive/local_file.cc
  drive/local_writer.cc
  s3/s3_client.cc s3/s3_drive.cc s3/s3_http.cc s3/s3_identity.cc s3/s3_reader.cc s3/s3_request.cc
  s3/s3_settings.cc s3/s3_writer.cc s3/s3_xml.cc
  rocksdb/db_checks.cc rocksdb/db_env.cc rocksdb/db_options.cc rocksdb/db_statistics.cc
  rocksdb/local_db.cc rocksdb/stored_db.cc
  erasure/drive_calls.cc erasure/drive_membership.cc erasure/drive_placement.cc
  erasure/drive_set.cc erasure/drive_state.cc erasure/erasure_code.cc erasure/erasure_file.cc
  erasure/erasure_set.cc erasure/file_group.cc erasure/quorum.cc
  catalog/damage_registry.cc catalog/drive_catalog.cc
  journal/journal.cc journal/journal_recovery.cc journal/journal_segment.cc
  journal/shared_journal.cc journal/spare_segments.cc journal/stream_ends.cc
  journal/synced_position.cc
  pool/drive_disks.cc pool/drive_label.cc pool/local_drive_monitor.cc pool/storage.cc
  pool/whole_files.cc)
target_link_libraries(embank_storage
  PUBLIC embank_base
  PRIVATE embank_messages CURL::libcurl OpenSSL::Crypto PkgConfig::IsaL PkgConfig::RocksDB
    nlohmann_json::nlohmann_json pugixml::pugixml spdlog::spdlog)
