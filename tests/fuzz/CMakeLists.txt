# `./dev fuzz` builds the targets for libFuzzer. Other builds run them on their seeds, as tests.
option(EMBANK_FUZZ "Link the fuzz targets with libFuzzer; needs Clang" OFF)

if(EMBANK_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  get_target_property(sources embank_codecs SOURCES)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/formats/)
  add_library(embank_fuzz_support STATIC support.cc ${sources}
    ${PROJECT_SOURCE_DIR}/src/table/quantization.cc ${PROJECT_SOURCE_DIR}/storage/base/checksum.cc
    ${PROJECT_SOURCE_DIR}/src/transport/lane_frame.cc ${PROJECT_SOURCE_DIR}/src/transport/socket.cc
    ${PROJECT_SOURCE_DIR}/src/transport/screening.cc
    ${PROJECT_SOURCE_DIR}/src/transport/split_messages.cc
    ${PROJECT_SOURCE_DIR}/src/transport/tls_context.cc
    ${PROJECT_SOURCE_DIR}/src/transport/tls_session.cc)
  target_link_libraries(embank_fuzz_support PUBLIC
    embank_base embank_messages embank_tensorflow_messages OpenSSL::SSL
    nlohmann_json::nlohmann_json PkgConfig::IsaL ${FARMHASH_LIBRARY} ${LEVELDB_LIBRARY} ZLIB::ZLIB)
  target_link_options(embank_fuzz_support INTERFACE -fsanitize=fuzzer)
else()
  add_library(embank_fuzz_support STATIC run_seeds.cc support.cc)
  target_link_libraries(embank_fuzz_support PUBLIC embank_codecs embank_transport)
endif()

add_custom_target(embank_fuzzers)
foreach(format bundle lane npy safetensors word_vectors)
  add_executable(fuzz_${format} ${format}.cc)
  target_link_libraries(fuzz_${format} PRIVATE embank_fuzz_support)
  add_dependencies(embank_fuzzers fuzz_${format})
  add_test(NAME FuzzSeeds.${format}
    COMMAND fuzz_${format} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${format})
endforeach()
