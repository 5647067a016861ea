add_library(embank_lane STATIC caller.cc frame.cc parcels.cc socket.cc)
target_link_libraries(embank_lane PUBLIC embank_access embank_messages)
