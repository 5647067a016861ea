install(TARGETS embank)
