# Has the linker send every program's calls on abseil's locks through locks.cc.
add_library(embank_races STATIC locks.cc)
target_link_libraries(embank_races PUBLIC absl::synchronization)
target_link_libraries(embank_base PUBLIC embank_races)

file(STRINGS locks.cc lines REGEX "^WRAP")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS locks.cc)
string(REGEX MATCHALL "_ZN[A-Za-z0-9_]+" symbols "${lines}")
list(TRANSFORM symbols PREPEND LINKER:--wrap=)
target_link_options(embank_races INTERFACE ${symbols})
