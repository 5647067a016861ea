#include "src/cli/flag_checks.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "src/formats/errors.h"
#include "src/formats/paths.h"
#include "src/formats/python_formats.h"

namespace embank::cli {
namespace {

// The name of the option's type, without the descriptions of checks that CLI11 adds after a colon.
std::string TypeNameOf(const CLI::Option& option) {
  const std::string name = option.get_type_name();
  return name.substr(0, name.find(':'));
}

bool TakesPath(const CLI::Option& option) {
  const std::string type = TypeNameOf(option);
  return type == "DIR" || type == "FILE" || type == "LOCATION" || option.get_name() == "FILE";
}

std::string ObjectionToPath(const std::string& path) {
  if (!formats::IsUrl(path)) return "";
  return formats::Quoted(path) +
         " is a URL; give a path on this machine, and move the files with that service's own tool";
}

std::string ObjectionToTableFile(const std::string& path) {
  if (formats::IsInBucket(path) || !formats::IsUrl(path)) return "";
  return formats::Quoted(path) + " is a URL; give a path on this machine, or under gs:// or s3://";
}

std::string ObjectionToLocation(const std::string& location) {
  if (formats::IsInBucket(location) || !formats::IsUrl(location)) return "";
  return formats::Quoted(location) +
         " is no location; give a folder or s3://bucket/prefix or gs://bucket/prefix";
}

std::string ObjectionToText(const std::string& text) {
  if (std::ranges::none_of(text, absl::ascii_iscntrl)) return "";
  return formats::Quoted(text) + " has a control character; remove it";
}

}  // namespace

void RefuseUrls(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (!TakesPath(*option)) continue;
    option->check(TypeNameOf(*option) == "LOCATION" ? ObjectionToLocation
                  : option->get_name() == "FILE"    ? ObjectionToTableFile
                                                    : ObjectionToPath);
  }
  for (CLI::App* verb : command.get_subcommands([](CLI::App*) { return true; })) RefuseUrls(*verb);
}

void RefuseControlCharacters(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (!TakesPath(*option)) option->check(ObjectionToText);
  }
}

std::vector<std::string> ArgumentsToParse(std::span<char* const> arguments) {
  std::vector<std::string> split;
  bool among_flags = true;
  for (const std::string_view argument : arguments) {
    among_flags = among_flags && argument != "--";
    if (among_flags && argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      split.emplace_back(argument.substr(0, argument.size() - 1));
      split.emplace_back();
    } else {
      split.emplace_back(argument);
    }
  }
  std::ranges::reverse(split);
  return split;
}

}  // namespace embank::cli
