// A real etcd on loopback.

#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "src/cluster/etcd/etcd_client.h"
#include "tests/support/scratch_folder.h"

namespace embank {

// It answers when the constructor or Restart returns, and ends with this object or this process.
class EtcdProcess {
 public:
  EtcdProcess();
  ~EtcdProcess() { Kill(); }

  // With SIGKILL.
  void Restart();

  std::shared_ptr<EtcdClient> Connect() const;

 private:
  void Start();
  void Kill() const;

  ScratchFolder folder_;
  std::string address_;
  std::string peer_url_;
  pid_t pid_ = 0;
};

}  // namespace embank
