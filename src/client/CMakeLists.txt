add_library(embank_client STATIC
  attempts.cc batching.cc bulk_calls.cc checkpoint_calls.cc client.cc connection.cc
  copied_features.cc joined_features.cc kept_updates.cc keys.cc link.cc lookup_calls.cc
  partitioning.cc pipeline.cc requests.cc servers.cc transaction.cc update_calls.cc)
target_link_libraries(embank_client
  PUBLIC embank_table embank_transport PRIVATE embank_grpc ${FARMHASH_LIBRARY})

add_library(embank_follower STATIC follower.cc)
target_link_libraries(embank_follower PUBLIC embank_client PRIVATE embank_cursor)
