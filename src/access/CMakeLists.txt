add_library(embank_access STATIC channel.cc credentials.cc screening.cc tokens.cc)
target_link_libraries(embank_access PUBLIC embank_base PRIVATE gRPC::grpc++ OpenSSL::SSL
  protobuf::libprotobuf)
