add_executable(embank
  admin.cc allocator.cc checkpoint.cc copies.cc
  main.cc serve.cc status.cc table_flags.cc terminal.cc)
target_link_libraries(embank PRIVATE embank_allocator embank_client embank_server CLI11::CLI11)
# jemalloc finds its settings through a symbol of the program.
set_target_properties(embank PROPERTIES ENABLE_EXPORTS ON)
