add_subdirectory(table)

add_library(embank_shard STATIC
  shard/apply.cc shard/cache_budget.cc shard/change.cc shard/page_pool.cc shard/row_cache.cc
  shard/row_map.cc shard/row_store.cc shard/shard.cc shard/shard_claim.cc shard/snapshot.cc
  shard/snapshot_policy.cc shard/snapshot_store.cc shard/table_facts.cc shard/writer_set.cc)
target_link_libraries(embank_shard PUBLIC embank_storage embank_table)

add_library(embank_cluster STATIC
  cluster/data_folder.cc cluster/evict.cc cluster/garbage.cc cluster/healer.cc cluster/inventory.cc
  cluster/layout.cc cluster/load.cc cluster/local_shards.cc cluster/lookup.cc
  cluster/maintenance.cc cluster/namespace.cc cluster/namespace_shards.cc cluster/retrieve.cc
  cluster/rounds.cc cluster/routing.cc cluster/sample.cc cluster/sharing.cc cluster/step_builder.cc
  cluster/store.cc cluster/store_generations.cc cluster/table_set.cc cluster/update.cc)
target_link_libraries(embank_cluster PUBLIC embank_shard)

add_subdirectory(access)
add_subdirectory(lane)
add_subdirectory(cluster/node)

add_library(embank_checkpoint STATIC
  checkpoint/checkpoint_files.cc checkpoint/checkpoints.cc checkpoint/copy_set.cc
  checkpoint/resharder.cc checkpoint/shelf.cc checkpoint/transfers.cc)
target_link_libraries(embank_checkpoint PUBLIC embank_cluster)

add_subdirectory(formats)
add_subdirectory(client)
add_subdirectory(server)
add_subdirectory(cli)
