add_library(embank_operations STATIC
  coordinator.cc evict.cc load.cc lookup.cc receipts.cc retrieve.cc routing.cc sample.cc update.cc)
target_link_libraries(embank_operations PUBLIC embank_store)
