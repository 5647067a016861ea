add_library(embank_shard STATIC
  apply.cc cache_budget.cc change.cc early_replay.cc journal_reading.cc journal_registration.cc
  journal_span.cc page_pool.cc pending_updates.cc recent_changes.cc row_cache.cc row_map.cc row_store.cc row_store_scans.cc
  row_store_write_back.cc server_journal.cc shard.cc
  shard_changes.cc shard_claim.cc shard_damage.cc shard_opening.cc shard_replay.cc
  shard_snapshots.cc shard_transactions.cc snapshot.cc snapshot_policy.cc snapshot_store.cc table_facts.cc
  transaction.cc working_copy.cc writer_set.cc)
target_link_libraries(embank_shard PUBLIC embank_storage embank_table)
