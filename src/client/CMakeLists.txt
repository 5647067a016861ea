add_library(embank_client STATIC
  batching.cc bulk_calls.cc checkpoint_calls.cc client.cc connection.cc partitioning.cc
  joined_features.cc keys.cc lookup_calls.cc requests.cc servers.cc update_calls.cc)
target_link_libraries(embank_client
  PUBLIC embank_access embank_table PRIVATE embank_grpc embank_lane ${FARMHASH_LIBRARY})
