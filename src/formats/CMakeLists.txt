add_library(embank_tensorflow_messages STATIC tensorflow.proto)
protobuf_generate(TARGET embank_tensorflow_messages)
target_include_directories(embank_tensorflow_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(embank_tensorflow_messages PUBLIC protobuf::libprotobuf)

# The formats' bytes. Of Embank these use only checksums and number conversions, so that the
# fuzzers can be built from them alone.
add_library(embank_codecs STATIC
  bundle.cc bundle_index.cc bundle_writer.cc byte_stream.cc dense_buckets.cc errors.cc
  hash_tables.cc line_reader.cc npy.cc parallel.cc safetensors.cc sparse_core_stacks.cc tensor.cc
  tensor_reader.cc tensor_source.cc text_layout.cc tokens.cc variable_names.cc word2vec_binary.cc
  word_vectors.cc)
target_link_libraries(embank_codecs
  PUBLIC embank_base
  PRIVATE embank_storage embank_table embank_tensorflow_messages
    nlohmann_json::nlohmann_json ${FARMHASH_LIBRARY} ${LEVELDB_LIBRARY} ZLIB::ZLIB)

# Finding and writing local files.
add_library(embank_formats STATIC
  export_into.cc export_origin.cc export_plan.cc export_writer.cc input.cc kept_tensors.cc
  model_folder.cc output_file.cc packed_file.cc partitions.cc paths.cc python_formats.cc
  table_writer.cc)
target_link_libraries(embank_formats
  PUBLIC embank_codecs embank_storage
  PRIVATE embank_table embank_tensorflow_messages nlohmann_json::nlohmann_json)
