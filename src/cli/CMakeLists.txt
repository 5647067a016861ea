add_executable(embank
  admin.cc allocator.cc checkpoint.cc copies.cc destinations.cc export.cc export_source.cc
  flag_checks.cc flag_file.cc follow.cc hand_over.cc id_file.cc import.cc import_target.cc
  list_file.cc main.cc serve.cc serve_flags.cc status.cc table_flags.cc terminal.cc transfer.cc
  transfer_flags.cc transfer_report.cc)
target_link_libraries(embank PRIVATE
  embank_allocator embank_client embank_follower embank_formats embank_server
  CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(embank SYSTEM PRIVATE ${TOMLPLUSPLUS_INCLUDE_DIR})
# jemalloc finds its settings through a symbol of the program.
set_target_properties(embank PROPERTIES ENABLE_EXPORTS ON)
