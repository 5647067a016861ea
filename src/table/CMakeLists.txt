add_library(embank_table STATIC
  bags.cc definition.cc encoding.cc initializer.cc optimizer.cc partition.cc quantization.cc
  row_packing.cc sampler.cc table.cc)
target_include_directories(embank_table SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
target_link_libraries(embank_table
  PUBLIC embank_base embank_messages
  PRIVATE hwy::hwy ${FARMHASH_LIBRARY})
# Highway has these files include themselves.
set_source_files_properties(optimizer.cc row_packing.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# It is apart, since the installed client does without embank_storage.
add_library(embank_cursor STATIC cursor.cc)
target_link_libraries(embank_cursor PUBLIC embank_messages PRIVATE embank_storage)
