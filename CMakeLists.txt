cmake_minimum_required(VERSION 3.25)
project(Embank VERSION 0.2.0 LANGUAGES C CXX)

option(EMBANK_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(EMBANK_RACES "Build with ThreadSanitizer" OFF)
include(CTest)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Stored results must not depend on the processor, so no multiplication is fused with an addition.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these inside the standard library's strings and vectors.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(EMBANK_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
if(EMBANK_RACES)
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
# __FILE__ is then the same in every checkout, and so are the results that ccache keeps.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
include_directories(${PROJECT_SOURCE_DIR})

# pip builds in a new folder each time. With relative paths it shares ccache's results all the same.
find_program(CCACHE ccache)
if(SKBUILD AND CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

include(cmake/Dependencies.cmake)

# Most of a file's time goes to its headers, which a batch of files reads only once.
set(CMAKE_UNITY_BUILD ON)

# Each layer links only those before it.
add_subdirectory(proto)
add_subdirectory(storage)
if(EMBANK_RACES)
  add_subdirectory(tests/races)
endif()
add_subdirectory(src)
include(cmake/Install.cmake)
if(BUILD_TESTING)
  add_subdirectory(tests)
  add_subdirectory(tests/formats)
  add_subdirectory(tests/fuzz)
  add_subdirectory(tests/simulator)
  add_subdirectory(bench)
endif()
