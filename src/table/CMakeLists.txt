add_library(embank_table STATIC
  bags.cc definition.cc encoding.cc initializer.cc optimizer.cc partition.cc quantization.cc
  sampler.cc table.cc)
target_include_directories(embank_table SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
target_link_libraries(embank_table
  PUBLIC embank_base embank_messages
  PRIVATE hwy::hwy ${FARMHASH_LIBRARY})
# Highway has this file include itself.
set_source_files_properties(optimizer.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
