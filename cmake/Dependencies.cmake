# Everything comes from the system; `./dev` lists the Debian packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED) # It finds the Protobuf that it was built with.
find_package(hwy CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(pugixml CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# The CMake packages of these pull in libraries that we do not use, or there is none.
pkg_check_modules(RocksDB REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(IsaL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(Jemalloc REQUIRED IMPORTED_TARGET jemalloc)
find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)
find_library(FARMHASH_LIBRARY farmhash REQUIRED)
find_library(LEVELDB_LIBRARY leveldb REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
find_path(TOMLPLUSPLUS_INCLUDE_DIR toml++/toml.h REQUIRED)

# Programs link this first. jemalloc reuses large buffers, where glibc faults them in anew.
add_library(embank_allocator INTERFACE)
if(NOT EMBANK_SANITIZE AND NOT EMBANK_RACES)
  target_link_libraries(embank_allocator INTERFACE PkgConfig::Jemalloc)
  target_compile_definitions(embank_allocator INTERFACE EMBANK_JEMALLOC)
endif()
