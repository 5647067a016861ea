add_library(embank_server STATIC
  call.cc cluster_report.cc disks.cc doorkeeper.cc grpc_call.cc http_server.cc known_checkpoints.cc
  lane_service.cc listen_address.cc memory_gate.cc metrics.cc overview.cc pages.cc peer_service.cc
  port.cc server.cc service.cc settling.cc status_map.cc status_page.cc status_report.cc
  status_widgets.cc throughput.cc watchdog.cc)
target_compile_definitions(embank_server PUBLIC EMBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(embank_server
  PUBLIC embank_checkpoint embank_node
  PRIVATE embank_cluster_grpc embank_lane gRPC::grpc++_reflection
    OpenSSL::Crypto ${CIVETWEB_LIBRARY} ${PROMETHEUS_LIBRARY})
