add_library(embank_node STATIC
  admission.cc drive_host.cc etcd_catalog.cc etcd_client.cc keeper.cc node.cc peer_drive.cc
  peer_link.cc placement.cc rediscovery.cc remote_owner.cc server_roll.cc session.cc shard_host.cc
  view.cc)
target_link_libraries(embank_node
  PUBLIC embank_access embank_cluster embank_cluster_messages
  PRIVATE embank_cluster_grpc embank_lane)
