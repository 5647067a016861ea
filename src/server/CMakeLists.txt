add_library(embank_server STATIC
  authorizer.cc call.cc connection_limit.cc grpc_call.cc lane_service.cc listen_address.cc
  memory_gate.cc peer_service.cc port.cc redaction.cc server.cc service.cc stall.cc watchdog.cc)
target_link_libraries(embank_server
  PUBLIC embank_checkpoint embank_monitoring
  PRIVATE embank_cluster_grpc gRPC::grpc++_reflection OpenSSL::Crypto)
