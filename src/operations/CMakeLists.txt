add_library(embank_operations STATIC
  coordinator.cc cursor_keeper.cc evict.cc load.cc lookup.cc merge.cc receipts.cc retrieve.cc
  routing.cc sample.cc update.cc)
target_link_libraries(embank_operations PUBLIC embank_store PRIVATE embank_cursor)
