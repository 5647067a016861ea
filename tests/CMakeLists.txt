add_library(embank_server_process STATIC support/server_process.cc)
target_compile_definitions(embank_server_process PRIVATE EMBANK_BINARY="$<TARGET_FILE:embank>")
target_link_libraries(embank_server_process PRIVATE embank_base)
add_dependencies(embank_server_process embank)
