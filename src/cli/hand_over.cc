#include "src/cli/hand_over.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "src/formats/errors.h"
#include "storage/drive/local_file.h"

namespace embank::cli {
namespace {

// embank.io runs the command for the command's own formats, and sets this to prevent a circle.
constexpr char kHandedOver[] = "EMBANK_HANDED_OVER";

// A mere folder of that name is found too, but has no origin. PYTHONPATH may lead a Python to the
// package that has none of its dependencies.
constexpr char kFindPackage[] =
    "from importlib.util import find_spec; "
    "raise SystemExit(not (find_spec('embank').origin and find_spec('grpc')))";

std::vector<char*> ArgumentPointers(std::vector<std::string>& arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  return pointers;
}

bool HasPackage(const std::string& python) {
  std::vector<std::string> arguments = {python, "-c", kFindPackage};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, python.c_str(), &actions, nullptr,
                                 ArgumentPointers(arguments).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  return error == 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

// As it was started, so that a link in a virtual environment counts as part of that.
std::filesystem::path CommandPath() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return std::filesystem::absolute(reinterpret_cast<const char*>(getauxval(AT_EXECFN)));
}

}  // namespace

absl::Status HandOver(const Common& common, const std::string& token_file, const std::string& verb,
                      const std::vector<std::string>& flags, const std::string& file) {
  if (std::getenv(kHandedOver) != nullptr) {
    return formats::Unusable(file, "neither the command nor embank.io takes it; pass --format");
  }
  const std::filesystem::path command = CommandPath();
  const TlsFiles& tls = common.credentials.tls;
  const std::pair<const char*, std::string> variables[] = {
      {"EMBANK_SERVER", common.server},
      {"EMBANK_NAMESPACE", common.namespace_name},
      {"EMBANK_TIMEOUT", absl::StrCat(common.timeout_seconds)},
      {"EMBANK_TOKEN_FILE", token_file},
      {"EMBANK_TLS_CA", tls.ca},
      {"EMBANK_TLS_CERT", tls.cert},
      {"EMBANK_TLS_KEY", tls.key},
      {"EMBANK_BINARY", command},
      // Python would take modules from the current folder, which may be a downloaded model's.
      {"PYTHONSAFEPATH", "1"},
      {kHandedOver, "1"}};
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), /*overwrite=*/1);

  // The command may also be a link into a virtual environment, as pipx makes them.
  const std::string pythons[] = {command.parent_path() / "python3",
                                 std::filesystem::canonical(command).parent_path() / "python3",
                                 "python3"};
  for (const std::string& python : pythons) {
    if (!HasPackage(python)) continue;
    std::vector<std::string> arguments = {python, "-m", "embank.io", verb};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    arguments.insert(arguments.end(), {"--", file});
    execvp(python.c_str(), ArgumentPointers(arguments).data());
    return FileError("run", python, errno);
  }
  return formats::Unusable(
      file,
      "this needs Embank's Python package, which no python3 beside the command or on PATH has; "
      "pip install it with the extra [io], or [io,torch] for PyTorch's files");
}

}  // namespace embank::cli
