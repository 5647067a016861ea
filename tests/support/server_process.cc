#include "tests/support/server_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <stdexcept>

#include "absl/strings/strip.h"

namespace embank {

ServerProcess::ServerProcess(const std::string& data, const std::vector<std::string>& flags)
    : command_{EMBANK_BINARY, "serve", "--stop-on-eof", "--metrics=127.0.0.1:0", "--data=" + data} {
  command_.insert(command_.end(), flags.begin(), flags.end());
  Start();
}

ServerProcess::~ServerProcess() {
  if (pid_ != 0) Stop(SIGKILL);
}

void ServerProcess::Start() {
  std::vector<std::string> words = command_;
  words.push_back("--listen=" + address_);
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

  std::array<int, 2> input{};
  std::array<int, 2> output{};
  if (pipe2(input.data(), O_CLOEXEC) != 0 || pipe2(output.data(), O_CLOEXEC) != 0) {
    throw std::runtime_error("cannot make a pipe");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
  posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(input[0]);
  close(output[1]);
  input_ = input[1];

  std::string line;
  for (char next = 0; read(output[0], &next, 1) == 1 && next != '\n';) line += next;
  close(output[0]);
  absl::string_view rest = line;
  if (!absl::ConsumePrefix(&rest, "serving on ")) throw std::runtime_error("embank did not start");
  address_ = std::string(rest.substr(0, rest.find(',')));
}

int ServerProcess::Stop(int signal) {
  int status = 0;
  kill(pid_, signal);
  waitpid(pid_, &status, 0);
  close(input_);
  pid_ = 0;
  return status;
}

}  // namespace embank
