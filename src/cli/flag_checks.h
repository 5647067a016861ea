// The rules that hold for the values of all flags, wherever a value comes from. They go by the name
// of a flag's type, so a new flag has them too.

#pragma once

#include <span>
#include <string>
#include <vector>

namespace CLI {
class App;
}  // namespace CLI

namespace embank::cli {

// Has each DIR, FILE and LOCATION of `command` and of its verbs refuse a URL. A LOCATION, and the
// FILE of import and export, may be in a bucket.
void RefuseUrls(CLI::App& command);

// Has the flags of `command` that are not paths refuse control characters. A file of variables with
// CRLF line ends would otherwise put a server into a zone or a cluster of its own.
void RefuseControlCharacters(CLI::App& command);

// The arguments in reverse order, as CLI11 takes them. `--flag=` becomes the flag and an empty
// value, because CLI11 would take the next argument for the value.
std::vector<std::string> ArgumentsToParse(std::span<char* const> arguments);

}  // namespace embank::cli
