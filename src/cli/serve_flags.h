// The flags of `embank serve`, from its arguments, a file and the environment.

#pragma once

#include "src/cli/commands.h"

namespace CLI {
class App;
}  // namespace CLI

namespace embank::cli {

inline constexpr char kParityHelp[] =
    "How many of them may be lost; by default 0 of one, 1 of up to five, else 2";

// `all` is filled in when `serve` parses.
void AddServeFlags(CLI::App& serve, ServeFlags& all);

}  // namespace embank::cli
