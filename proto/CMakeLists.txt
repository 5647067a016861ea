add_library(embank_messages STATIC
  embank/stored/catalog.proto embank/stored/shard.proto
  embank/v1/checkpoint.proto embank/v1/cluster.proto embank/v1/embank.proto embank/v1/table.proto)
protobuf_generate(TARGET embank_messages)
target_include_directories(embank_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(embank_messages PUBLIC protobuf::libprotobuf)

set(stubs ${CMAKE_CURRENT_BINARY_DIR}/embank/v1/embank.grpc.pb)
add_custom_command(
  OUTPUT ${stubs}.cc ${stubs}.h
  COMMAND protobuf::protoc --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          --grpc_out=${CMAKE_CURRENT_BINARY_DIR} embank/v1/embank.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS embank/v1/embank.proto)
add_library(embank_grpc STATIC ${stubs}.cc)
target_link_libraries(embank_grpc PUBLIC embank_messages gRPC::grpc++)
