# Has `cpack` make two Debian packages of the components in Install.cmake.

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "Embank maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Durable parameter server for embedding tables")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
# Whatever the builder's umask.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)

set(CPACK_COMPONENTS_ALL client server service)
set(CPACK_COMPONENT_SERVER_GROUP main)
set(CPACK_COMPONENT_SERVICE_GROUP main)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME embank)
set(CPACK_DEBIAN_MAIN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_MAIN_DESCRIPTION
  "The server and the operator's commands, with a systemd unit and the manual.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS "adduser, init-system-helpers")
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS etcd-server)
file(GLOB CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/packaging/debian/*)
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_CLIENT_PACKAGE_NAME libembank-dev)
set(CPACK_DEBIAN_CLIENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_CLIENT_DESCRIPTION
  "The C++ client: headers, static libraries and a CMake package.")
# gRPC's CMake package refuses to load without the protoc plugins.
string(JOIN ", " CPACK_DEBIAN_CLIENT_PACKAGE_DEPENDS
  libabsl-dev libfarmhash-dev libgrpc++-dev libhwy-dev libprotobuf-dev libssl-dev
  protobuf-compiler-grpc)

include(CPack)
