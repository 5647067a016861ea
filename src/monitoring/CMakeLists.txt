add_library(embank_monitoring STATIC
  cluster_report.cc conditions.cc deployment.cc disks.cc follower_metrics.cc http_server.cc
  metrics.cc observed_server.cc overview.cc pages.cc rollout_gate.cc status_map.cc
  status_page.cc status_report.cc status_widgets.cc throughput.cc)
target_compile_definitions(embank_monitoring PUBLIC EMBANK_VERSION="${PROJECT_VERSION}")
target_link_libraries(embank_monitoring
  PUBLIC embank_cluster PRIVATE ${CIVETWEB_LIBRARY} ${PROMETHEUS_LIBRARY})
