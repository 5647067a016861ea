# What the Python wheel carries besides the package: the command as bin/embank, its libraries in
# lib/embank, and the protos and examples in share/embank. pyproject.toml has the rest.

# Unlike a RUNPATH, an RPATH also holds for the libraries that the libraries need.
set_target_properties(embank PROPERTIES INSTALL_RPATH $ORIGIN/../lib/embank)
target_link_options(embank PRIVATE LINKER:--disable-new-dtags)
install(TARGETS embank DESTINATION ${SKBUILD_SCRIPTS_DIR})

install(DIRECTORY proto examples DESTINATION ${SKBUILD_DATA_DIR}/share/embank
  FILES_MATCHING PATTERN *.proto PATTERN *.py PATTERN __pycache__ EXCLUDE)

# The C library must be the system's own. A wheel cannot hold links, so each library is copied
# under the name by which it is loaded.
install(CODE "set(folder \"${SKBUILD_DATA_DIR}/lib/embank\")")
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:embank> RESOLVED_DEPENDENCIES_VAR needed
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|resolv|rt)\\.so")
  file(MAKE_DIRECTORY "${folder}")
  foreach(library IN LISTS needed)
    cmake_path(GET library FILENAME name)
    file(COPY_FILE "${library}" "${folder}/${name}")
  endforeach()
]])
