add_library(embank_cluster STATIC
  admission.cc adoption.cc node.cc node_membership.cc node_start.cc parity.cc peer_drive_monitor.cc
  placement.cc rediscovery.cc session.cc session_monitor.cc shard_reconciler.cc
  shard_reconciler_moves.cc shard_reconciler_opening.cc view.cc
  etcd/commit_log.cc etcd/etcd_catalog.cc etcd/etcd_client.cc etcd/etcd_endpoint.cc
  etcd/etcd_errors.cc
  peer/drive_host.cc peer/peer_drive.cc peer/peer_link.cc peer/remote_owner.cc peer/shard_host.cc)
target_link_libraries(embank_cluster
  PUBLIC embank_cluster_messages embank_operations embank_transport
  PRIVATE embank_cluster_grpc CURL::libcurl)
