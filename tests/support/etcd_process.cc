#include "tests/support/etcd_process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>
#include <vector>

namespace embank {
namespace {

std::string FreeAddress() {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  const bool bound = bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  close(probe);
  if (!bound) throw std::runtime_error("there is no free port");
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

}  // namespace

EtcdProcess::EtcdProcess() : address_(FreeAddress()), peer_url_("http://" + FreeAddress()) {
  Start();
}

void EtcdProcess::Restart() {
  Kill();
  Start();
}

std::shared_ptr<EtcdClient> EtcdProcess::Connect() const {
  return EtcdClient::Make({{address_}}).value();
}

void EtcdProcess::Start() {
  std::vector<std::string> words = {"setpriv",
                                    "--pdeathsig=KILL",
                                    "etcd",
                                    "--heartbeat-interval=20",
                                    "--election-timeout=100",
                                    "--data-dir=" + folder_ / "etcd",
                                    "--listen-client-urls=http://" + address_,
                                    "--advertise-client-urls=http://" + address_,
                                    "--listen-peer-urls=" + peer_url_,
                                    "--initial-advertise-peer-urls=" + peer_url_,
                                    "--initial-cluster=default=" + peer_url_};
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  const int failure =
      posix_spawnp(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw std::runtime_error("cannot run setpriv");
  for (const auto client = Connect(); !client->Grant(absl::Seconds(2)).ok(); usleep(20'000)) {
    if (waitpid(pid_, nullptr, WNOHANG) != 0)
      throw std::runtime_error("etcd did not start; install Debian's etcd-server");
  }
}

void EtcdProcess::Kill() const {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace embank
