// The faults that the simulator injects.

#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "tests/simulator/job.h"
#include "tests/simulator/world.h"

namespace embank::sim {

// Any number of faults may strike at once, and keep the store from serving. Those that destroy data
// are kept within what the store promises to survive: they touch at most `parity` disks between
// two times at which its status says that it is whole. If the parity changes, the lower one counts.
class Faults {
 public:
  struct Kind {
    const char* name;
    // False: it does not apply to this deployment, or not now, and has done nothing.
    bool (Faults::*inject)();
  };
  static constexpr size_t kKinds = 25;
  static const std::array<Kind, kKinds> kAll;

  Faults(World& world, Job& job) : world_(world), job_(job) {}

  // Returns false if that kind does not apply now.
  bool Inject(size_t kind);
  // How many of each kind have struck.
  const std::array<uint64_t, kKinds>& counts() const { return counts_; }

  // Ends the faults that still last, and starts the servers that are down.
  void EndAll();
  // Whether a drain or a change of parity is under way. It goes on after EndAll.
  bool is_operator_busy() const { return is_operator_busy_; }
  bool has_damaged_disks() const;
  // To be called when the status says that the store is whole.
  void ForgetDamage();

 private:
  bool Crash();
  bool CrashInWrite();
  bool Restart();
  bool LosePower();
  bool LosePowerEverywhere();
  bool Pause();
  bool DriftClock();

  bool WipeDisk();
  bool RestoreStaleDisk();
  bool RotDisk();
  bool FailWrites();
  bool FillDisk();
  bool SlowDisk();
  bool RotWorkingCopy();

  bool LoseMessages();
  bool DelayMessages();
  bool RepeatMessages();
  bool PartitionOneWay();
  bool Isolate();

  bool StopEtcd();
  bool EndLeaseEarly();
  bool Join();
  bool Drain();
  bool ChangeParity();
  bool KillWorker();

  void Count(bool (Faults::*inject)());
  // Describes a fault in the trace, and calls `end` after up to `longest`, or at EndAll.
  void Lasts(const std::string& fault, absl::Duration longest, std::function<void()> end);
  void StayDown(const std::string& fault, Machine& machine);
  void Block(const std::string& fault, const std::vector<std::pair<Host*, Host*>>& directions);
  bool DisturbMessages(const std::string& fault, double Network::Faults::* chance);

  // Null if no server is running.
  Machine* AnyRunning() const;
  std::pair<Machine*, Disk*> AnyDisk() const;
  // Counts the disk as damaged, unless the parity is used up.
  bool TryToDamage(Disk& disk) const;
  int CountDamagedDisks() const;
  // With `--sync interval`, a loss of power counts as damage.
  bool TryToCutPower(Machine& machine) const;

  World& world_;
  Job& job_;
  std::array<uint64_t, kKinds> counts_{};
  uint64_t faults_begun_ = 0;
  std::map<uint64_t, std::function<void()>> endings_;
  std::map<std::string, FaultyDrive::Contents> backups_;  // By the name of the disk.
  std::set<std::string> ever_drained_;
  bool is_operator_busy_ = false;
  int losses_survived_ = world_.parity();
};

}  // namespace embank::sim
