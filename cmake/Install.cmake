# What `cmake --install` gives. docs/install.md describes it.

# The programs of an instrumented build are only for tests.
if(EMBANK_SANITIZE OR EMBANK_RACES)
  return()
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME server)
install(TARGETS embank)
install(DIRECTORY proto examples DESTINATION ${CMAKE_INSTALL_DATADIR}/embank
  FILES_MATCHING PATTERN *.proto PATTERN *.py PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/embank)
install(FILES CHANGELOG.md README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/embank)

# The unit names fixed paths, so these are installed only for the Debian package.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME service)
install(FILES packaging/embank.service DESTINATION lib/systemd/system EXCLUDE_FROM_ALL)
install(FILES packaging/embank.toml DESTINATION /etc/embank EXCLUDE_FROM_ALL)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME client)
# Our headers include each other by their paths in the tree, which include/embank mirrors.
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/embank)
install(FILES cmake/client.h DESTINATION ${headers})
install(FILES src/transport/credentials.h DESTINATION ${headers}/src/transport)
install(FILES src/client/client.h src/client/keys.h DESTINATION ${headers}/src/client)
install(DIRECTORY ${PROJECT_BINARY_DIR}/proto/embank/v1 DESTINATION ${headers}
  FILES_MATCHING PATTERN *.pb.h PATTERN *.grpc.pb.h EXCLUDE)

set_target_properties(embank_client PROPERTIES EXPORT_NAME client)
target_compile_features(embank_client INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
install(TARGETS embank_client EXPORT Embank
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${headers})
install(TARGETS embank_base embank_grpc embank_messages embank_table embank_transport
  EXPORT Embank)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Embank)
install(EXPORT Embank NAMESPACE Embank:: FILE EmbankTargets.cmake DESTINATION ${package})
write_basic_package_version_file(EmbankConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/EmbankConfig.cmake ${PROJECT_BINARY_DIR}/EmbankConfigVersion.cmake
  DESTINATION ${package})

include(cmake/DebianPackages.cmake)
