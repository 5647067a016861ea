add_library(embank_server STATIC
  call.cc ../monitoring/cluster_report.cc ../monitoring/disks.cc authorizer.cc grpc_call.cc ../monitoring/http_server.cc known_checkpoints.cc
  lane_service.cc listen_address.cc memory_gate.cc ../monitoring/metrics.cc ../monitoring/overview.cc ../monitoring/pages.cc peer_service.cc
  port.cc server.cc service.cc ../monitoring/rollout_gate.cc ../monitoring/status_map.cc ../monitoring/status_page.cc ../monitoring/status_report.cc
  ../monitoring/status_widgets.cc ../monitoring/throughput.cc watchdog.cc)
target_compile_definitions(embank_server PUBLIC EMBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(embank_server
  PUBLIC embank_checkpoint embank_node
  PRIVATE embank_cluster_grpc embank_lane gRPC::grpc++_reflection
    OpenSSL::Crypto ${CIVETWEB_LIBRARY} ${PROMETHEUS_LIBRARY})
