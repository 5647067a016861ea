add_library(embank_transport STATIC
  channel.cc creator_mark.cc credentials.cc grpc_status.cc lane_caller.cc lane_frame.cc
  screening.cc socket.cc split_messages.cc store_pin.cc tls_context.cc tls_session.cc tokens.cc)
target_link_libraries(embank_transport
  PUBLIC embank_base embank_messages
  PRIVATE gRPC::grpc++ OpenSSL::Crypto OpenSSL::SSL)
