add_subdirectory(table)

add_library(embank_shard STATIC
  shard/apply.cc shard/cache_budget.cc shard/change.cc shard/page_pool.cc shard/row_cache.cc
  shard/row_map.cc shard/row_store.cc shard/shard.cc shard/shard_claim.cc shard/snapshot.cc
  shard/snapshot_policy.cc shard/snapshot_store.cc shard/table_facts.cc shard/writer_set.cc)
target_link_libraries(embank_shard PUBLIC embank_storage embank_table)

add_library(embank_cluster STATIC
  store/data_folder.cc operations/evict.cc store/maintenance/garbage.cc store/maintenance/healer.cc store/maintenance/inventory.cc
  store/layout.cc operations/load.cc store/local_shards.cc operations/lookup.cc
  store/maintenance/maintenance.cc store/namespace.cc store/namespace_shards.cc operations/retrieve.cc
  store/rounds.cc operations/routing.cc operations/sample.cc store/sharing.cc store/step_builder.cc
  store/store.cc store/store_generations.cc store/table_set.cc operations/update.cc)
target_link_libraries(embank_cluster PUBLIC embank_shard)

add_library(embank_access STATIC transport/channel.cc transport/credentials.cc transport/screening.cc transport/tokens.cc)
target_link_libraries(embank_access PUBLIC embank_base PRIVATE gRPC::grpc++ OpenSSL::SSL
  protobuf::libprotobuf)
add_library(embank_lane STATIC transport/lane_caller.cc transport/lane_frame.cc transport/split_messages.cc transport/socket.cc)
target_link_libraries(embank_lane PUBLIC embank_access embank_messages)
add_library(embank_node STATIC
  cluster/admission.cc cluster/peer/drive_host.cc cluster/etcd/etcd_catalog.cc cluster/etcd/etcd_client.cc cluster/shard_reconciler.cc cluster/node.cc cluster/peer/peer_drive.cc
  cluster/peer/peer_link.cc cluster/placement.cc cluster/rediscovery.cc cluster/peer/remote_owner.cc cluster/peer_drive_monitor.cc cluster/session.cc cluster/peer/shard_host.cc
  cluster/view.cc)
target_link_libraries(embank_node
  PUBLIC embank_access embank_cluster embank_cluster_messages
  PRIVATE embank_cluster_grpc embank_lane)

add_library(embank_checkpoint STATIC
  checkpoint/checkpoint_files.cc checkpoint/checkpoints.cc checkpoint/copy_set.cc
  checkpoint/resharder.cc checkpoint/checkpoint_list.cc checkpoint/transfers.cc)
target_link_libraries(embank_checkpoint PUBLIC embank_cluster)

add_subdirectory(formats)
add_subdirectory(client)
add_subdirectory(server)
add_subdirectory(cli)
