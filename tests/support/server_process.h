#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace embank {

// `embank serve` from this build, as a child process on loopback. Throws if it does not start.
class ServerProcess {
 public:
  explicit ServerProcess(const std::string& data, const std::vector<std::string>& flags = {});
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess();

  const std::string& address() const { return address_; }

  // Sends the signal, and returns the status that waitpid reports.
  int Stop(int signal);

  // Starts it again on the same address.
  void Start();

 private:
  std::vector<std::string> command_;
  std::string address_ = "127.0.0.1:0";
  pid_t pid_ = 0;
  int input_ = -1;  // The server stops when this closes, should we crash.
};

}  // namespace embank
