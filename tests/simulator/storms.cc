#include "tests/simulator/storms.h"

#include <numeric>

#include "absl/strings/str_format.h"
#include "tests/simulator/checkpointer.h"
#include "tests/simulator/operator.h"
#include "tests/simulator/serving.h"

namespace embank::sim {
namespace {

constexpr int kStormsPerSeed = 6;
constexpr absl::Duration kLongestRecovery = absl::Minutes(2);

// Fails the simulation unless `wait` returns in time.
void AwaitRecovery(World& world, const std::string& what, absl::FunctionRef<void()> wait) {
  const auto done = std::make_shared<bool>();
  world.After(kLongestRecovery, [done, what] {
    if (!*done)
      Scheduler::Get().FailWithStacks(
          absl::StrCat("the faults have ended, and there is still no end to ", what));
  });
  wait();
  *done = true;
}

class Storms {
 public:
  Storms()
      : world_(Setup::Random()),
        job_(world_, Between(absl::Milliseconds(100), absl::Milliseconds(600))),
        checkpointer_(world_, job_.model(), Between(absl::Seconds(2), absl::Seconds(30))),
        serving_(world_, job_.model(), Between(absl::Seconds(3), absl::Seconds(40))),
        faults_(world_, job_),
        preemption_{.brief = Chance(0.3) ? 0 : 0.1 * Fraction() * Fraction(),
                    .stall = Chance(0.5) ? 0 : 2e-4 * Fraction()} {}

  Tally Run() {
    for (int storm = 0; storm < kStormsPerSeed; ++storm) {
      Scheduler::Get().set_preemption(preemption_);
      Storm();
      Scheduler::Get().set_preemption({.brief = preemption_.brief});
      Recover();
    }
    absl::SNPrintF(tally_.layout.data(), tally_.layout.size(), "%s", world_.setup().layout());
    const Model::Counts& updates = job_.model().acknowledged();
    tally_.updates = std::reduce(updates.begin(), updates.end());
    tally_.faults = faults_.counts();
    tally_.disturbed_messages = world_.network().disturbed_messages();
    tally_.lookups = job_.checked_lookups();
    tally_.restores = checkpointer_.checked_restores();
    tally_.copies = serving_.checked_copies();
    tally_.seconds = absl::ToDoubleSeconds(TrueTime());
    return tally_;
  }

 private:
  // Each storm has only some kinds of fault. With all at once the servers would mostly be down, and
  // the rarer kinds would never come twice in a row.
  void Storm() {
    std::vector<size_t> kinds(Between(2, 10));
    for (size_t& kind : kinds) kind = RandomBits() % Faults::kKinds;
    const absl::Duration gap = Between(absl::Milliseconds(50), absl::Seconds(1));
    for (int attempts = Between(20, 60); attempts > 0; --attempts) {
      if (!faults_.Inject(OneOf(kinds))) continue;
      Sleep(Chance(0.1) ? absl::Seconds(5) * Fraction() : 2 * gap * Fraction());
    }
  }

  void Recover() {
    Trace("the faults end");
    faults_.EndAll();
    AwaitRecovery(world_, "the workers' retries", [&] { job_.AwaitUpdates(); });
    AwaitRecovery(world_, "the drain or the change of parity", [&] {
      while (faults_.is_operator_busy()) Sleep(absl::Milliseconds(100));
    });
    AwaitRecovery(world_, "the work on a checkpoint", [&] { checkpointer_.AwaitStep(); });
    AwaitRecovery(world_, "a follower's pass", [&] { serving_.AwaitStep(); });
    AwaitRecovery(world_, "the failures of lookups", [&] {
      for (Machine* machine : world_.members()) job_.CheckAllRows(*machine);
    });
    AwaitRecovery(world_, "a dead worker's half of an update", [&] { job_.AwaitWholeUpdates(); });
    AwaitRecovery(world_, "the problems in the status",
                  [&] { AwaitHealth(world_, /*thorough=*/faults_.has_damaged_disks()); });
    faults_.ForgetDamage();
    Trace("the store is whole");
  }

  World world_;
  Job job_;
  Checkpointer checkpointer_;
  Serving serving_;
  Faults faults_;
  const Scheduler::Preemption preemption_;
  Tally tally_;
};

}  // namespace

uint64_t Tally::total_faults() const { return std::reduce(faults.begin(), faults.end()); }

void Tally::Add(const Tally& other) {
  for (size_t kind = 0; kind < faults.size(); ++kind) faults[kind] += other.faults[kind];
  disturbed_messages += other.disturbed_messages;
  updates += other.updates;
  lookups += other.lookups;
  restores += other.restores;
  copies += other.copies;
  seconds += other.seconds;
}

// The threads that are left over still refer to it.
Tally RunStorms() { return (new Storms)->Run(); }

}  // namespace embank::sim
