add_library(embank_store STATIC
  change_gate.cc data_folder.cc failure_domains.cc layout.cc local_shards.cc namespace.cc
  namespace_shards.cc namespace_tables.cc namespace_transactions.cc opening.cc rank_claims.cc
  rounds.cc sharing.cc single_server.cc step_builder.cc step_order.cc store.cc store_erasing.cc
  store_generations.cc store_rebuilding.cc store_space.cc table_set.cc writer_pool.cc
  maintenance/damage_survey.cc maintenance/file_checker.cc maintenance/garbage.cc
  maintenance/healer.cc maintenance/inventory.cc maintenance/journal_collector.cc
  maintenance/maintenance.cc)
target_link_libraries(embank_store PUBLIC embank_shard)
