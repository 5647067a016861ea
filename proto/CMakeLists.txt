# Generated files all use the same private names, so they cannot be compiled in batches.
set(CMAKE_UNITY_BUILD OFF)

add_library(embank_messages STATIC
  embank/stored/catalog.proto embank/stored/shard.proto
  embank/v1/checkpoint.proto embank/v1/cluster.proto embank/v1/embank.proto embank/v1/table.proto)
protobuf_generate(TARGET embank_messages)
target_include_directories(embank_messages SYSTEM PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(embank_messages PUBLIC protobuf::libprotobuf)

# The messages that only the servers of a cluster need.
add_library(embank_cluster_messages STATIC
  embank/peer/etcd.proto embank/peer/peer.proto embank/stored/cluster.proto)
protobuf_generate(TARGET embank_cluster_messages)
target_link_libraries(embank_cluster_messages PUBLIC embank_messages)

function(add_stubs target messages)
  add_library(${target} STATIC)
  foreach(name IN LISTS ARGN)
    set(stubs ${CMAKE_CURRENT_BINARY_DIR}/${name}.grpc.pb)
    add_custom_command(
      OUTPUT ${stubs}.cc ${stubs}.h
      COMMAND protobuf::protoc --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
              --grpc_out=${CMAKE_CURRENT_BINARY_DIR} ${name}.proto
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      DEPENDS ${name}.proto)
    target_sources(${target} PRIVATE ${stubs}.cc)
  endforeach()
  target_link_libraries(${target} PUBLIC ${messages} gRPC::grpc++)
endfunction()
add_stubs(embank_grpc embank_messages embank/v1/embank)
add_stubs(embank_cluster_grpc embank_cluster_messages embank/peer/etcd embank/peer/peer)
