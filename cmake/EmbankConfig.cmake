# What find_package(Embank) reads. It gives the target Embank::client.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
find_dependency(gRPC CONFIG) # It finds the Protobuf that it was built with.
find_dependency(hwy CONFIG)
find_dependency(OpenSSL)

include(${CMAKE_CURRENT_LIST_DIR}/EmbankTargets.cmake)
