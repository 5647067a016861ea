// Seeded random operations on a store and on a plain map, which must agree bit for bit through
// tiny caches, checkpoints, faults, crashes, losses of power, lost drives and rot in the working
// copy. EMBANK_SEEDS runs more of them.

#include <cstdlib>
#include <filesystem>
#include <limits>
#include <random>
#include <stdexcept>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "src/checkpoint/checkpoints.h"
#include "storage/base/status.h"
#include "tests/support/rot.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tables.h"
#include "tests/support/test_store.h"

namespace embank {
namespace {

// A table as the promises describe it.
struct PlainTable {
  v1::TableDefinition definition;
  std::shared_ptr<const Table> table = Must(Table::Make(0, definition));
  TestStore::Rows rows;
  std::optional<int64_t> step;
  int64_t skipped_steps = 0;

  std::vector<float> Row(int64_t id) const {
    if (rows.contains(id)) return rows.at(id);
    std::vector<float> row(table->floats_per_row());
    table->Initialize(id, row);
    return row;
  }

  void Update(const std::vector<int64_t>& ids, const std::vector<float>& gradients, float rate) {
    const size_t dim = table->dim();
    std::vector<std::pair<int64_t, std::vector<float>>> steps;
    std::map<int64_t, size_t> places;
    for (size_t i = 0; i < ids.size(); ++i) {
      const float* gradient = &gradients[i * dim];
      if (table->rule().sum_duplicates && places.contains(ids[i])) {
        for (size_t k = 0; k < dim; ++k) steps[places[ids[i]]].second[k] += gradient[k];
      } else {
        places[ids[i]] = steps.size();
        steps.emplace_back(ids[i], std::vector(gradient, gradient + dim));
      }
    }
    Stepper stepper(table->rule(), dim, rate);
    for (const auto& [id, gradient] : steps) {
      const std::span<const float> after = stepper.Step(gradient.data(), Row(id).data());
      if (after.empty()) {
        ++skipped_steps;
      } else {
        rows[id].assign(after.begin(), after.end());
      }
    }
  }
};

bool Listen(const v1::CheckpointProgress& /*progress*/) { return true; }

absl::Status GoneIsOk(const absl::Status& status) {
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

StoreOptions OptionsFor(int seed) {
  StoreOptions options;
  options.shards = std::array{1, 3, 8}[seed % 3];
  options.sync = seed % 2 == 0 ? SyncMode::kAlways : SyncMode::kInterval;
  options.memory.row_cache_bytes =
      std::array{128 * kKiB, kMiB, 2 * kMiB, 64 * kMiB, kMiB}[seed % 5];
  options.memory.block_cache_bytes = 64 * kKiB;
  options.policy.journal_floor_bytes = 128 * kKiB;
  return options;
}

ErasureLayout LayoutFor(int seed) {
  return std::array<ErasureLayout, 7>{
      {{1, 0}, {4, 2}, {1, 0}, {2, 1}, {4, 2}, {1, 0}, {3, 2}}}[seed % 7];
}

class ModelTest : public testing::TestWithParam<int> {
 protected:
  uint64_t Below(uint64_t bound) { return random_() % bound; }
  bool Chance(int percent) { return std::cmp_less(Below(100), percent); }
  bool SyncsAlways() const { return OptionsFor(GetParam()).sync == SyncMode::kAlways; }

  PlainTable& AnyTable() { return std::next(model_.begin(), Below(model_.size()))->second; }

  std::vector<int64_t> Ids(const PlainTable& plain) {
    using Limits = std::numeric_limits<int64_t>;
    std::vector<int64_t> ids(Below(Chance(20) ? 1500 : 40));
    for (int64_t& id : ids) {
      id = static_cast<int64_t>(Below(Chance(30) ? 20 : 3000));
      if (plain.table->vocabulary_size()) continue;
      id = Chance(1) ? (Chance(50) ? Limits::min() : Limits::max()) : (id - 1000) * 0x100000007;
    }
    return ids;
  }

  std::vector<float> Values(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(Below(2001)) / 1000 - 1;
    return values;
  }

  v1::Writer NextRequest() {
    v1::Writer& writer = writers_[Below(writers_.size())];
    if (writer.number() == 0) writer = Must(store_->OpenWriter());
    writer.set_sequence(writer.sequence() + 1);
    return writer;
  }

  // The drives that may fail in any way until the next healing: m of them, or the only one.
  std::vector<FaultyDrive*> Victims() {
    std::vector<FaultyDrive*> victims(std::max(layout_.m, 1));
    for (size_t i = 0; i < victims.size(); ++i) victims[i] = &store_.drive(order_[i]);
    return victims;
  }

  void HarmVictims() {
    if (layout_.m == 0) return;
    for (FaultyDrive* victim : Victims()) {
      const FaultyDrive::Contents now = victim->contents();
      if (const uint64_t harm = Below(4); harm == 0) {
        victim->Become({});
      } else if (harm == 1) {
        victim->Become(backups_[victim]);
      } else if (harm == 2) {
        for (const auto& [path, bytes] : now) {
          try {
            if (!bytes.empty() && Chance(70)) victim->Flip(path, Below(bytes.size()));
          } catch (const std::out_of_range&) {
            continue;  // A snapshot in the background has just removed it.
          }
        }
      }
      if (Chance(50)) backups_[victim] = now;
    }
  }

  void Rot() { RotAnyFile(store_.work_folder(), random_()); }

  // Now and then damages the working copy in the course of whatever runs while the result lives.
  std::jthread MaybeRotMeanwhile() {
    if (!Chance(8)) return {};
    return std::jthread(
        [folder = store_.work_folder(), seed = random_(), pause = Below(1 << Below(15))] {
          absl::SleepFor(absl::Microseconds(pause));
          RotAnyFile(folder, seed);
        });
  }

  void Heal() {
    ASSERT_OK(store_.Retrying([&] { return store_.Heal(); }));
    if (layout_.m == 0) return;
    ASSERT_EQ(store_->healer().report().losses_survived, layout_.m);
    std::ranges::shuffle(order_, random_);
    for (FaultyDrive* victim : Victims()) backups_.try_emplace(victim, victim->contents());
  }

  void Crash() {
    store_.Kill();
    // Only this mode promises to keep what is acknowledged through a loss of power.
    if (SyncsAlways() && Chance(60)) store_.machine().LosePower();
    if (Chance(50)) HarmVictims();
    if (Chance(20)) std::filesystem::remove_all(store_.work_folder());
    while (Chance(30)) Rot();
    if (Chance(20)) {
      store_.drive().DieAfter(static_cast<int>(Below(20 * layout_.pieces() * (layout_.m + 1))));
      store_.Open().IgnoreError();
      store_.Kill();
    }
    const std::jthread rot = MaybeRotMeanwhile();
    ASSERT_OK(store_.Retrying([&] { return store_.Open(); }));
  }

  // Repeats a call until it is acknowledged, as a client would, while the drive may be failing.
  // `operations` is about how many the call makes on the drive.
  void UntilAcknowledged(absl::FunctionRef<absl::Status()> call, int operations = 12) {
    const double rate = 2.0 / operations;
    FaultyDrive& drive = store_.drive();
    for (FaultyDrive* victim : Victims()) {
      const bool syncs = SyncsAlways() || layout_.m > 0;
      if (Chance(15)) victim->SetFaults({.writes = rate, .syncs = syncs ? rate : 0});
    }
    if (Chance(operations / 2))
      drive.DieAfter(static_cast<int>(Below(operations * layout_.pieces())));
    for (int attempt = 0;; ++attempt) {
      std::jthread rot = MaybeRotMeanwhile();
      const absl::Status status = call();
      if (Chance(10)) OnAnyShard(&Shard::Snapshot).IgnoreError();
      rot = {};
      for (FaultyDrive* victim : Victims()) victim->SetFaults({});
      if (drive.dead() || (!status.ok() && Chance(20))) {
        Crash();
      } else {
        drive.Revive();
      }
      // Sometimes the acknowledgement is lost on its way.
      if (status.ok() && Chance(90)) return;
      ASSERT_LT(attempt, 20) << status;
      store_->RebuildWorkingCopies().IgnoreError();
      for (const auto& shard : store_->shards()) {
        if (shard->report().journal.broken) shard->Snapshot().IgnoreError();
      }
    }
  }

  absl::Status OnAnyShard(const std::function<absl::Status(Shard&)>& work) {
    const std::shared_ptr<Namespace> space = store_.space();
    ASSIGN_OR_RETURN(const auto shard, space->local().Get(Below(space->shard_count())));
    return work(*shard);
  }

  void Create() {
    constexpr std::array kKinds = {"sgd {}",
                                   "adagrad {}",
                                   "ftrl { l1_regularization_strength: 0.1 }",
                                   "adam {}",
                                   "momentum {}",
                                   "adagrad_momentum { momentum: 0.5 }",
                                   "rowwise_adagrad {}"};
    v1::TableDefinition definition = Definition(absl::StrCat(
        "optimizer { learning_rate: 0.1 sum_duplicates: ", Chance(75) ? "true " : "false ",
        kKinds[Below(kKinds.size())], "}"));
    definition.set_name(absl::StrCat("table", Below(4)));
    definition.set_dim(std::array{1, 5, 16, 67}[Below(4)]);
    if (Chance(30)) definition.set_vocabulary_size(3000);
    if (model_.contains(definition.name())) Drop(definition.name());
    const auto create = [&] { return store_->CreateTable("", definition).status(); };
    if (store_->namespaces().empty()) ASSERT_OK(create());
    UntilAcknowledged(create);
    model_.emplace(definition.name(), PlainTable{definition});
  }

  void Drop(const std::string& name) {
    UntilAcknowledged([&] { return GoneIsOk(store_.space()->DropTable(Named(name))); });
    model_.erase(name);
  }

  void SetOptimizer() {
    PlainTable& plain = AnyTable();
    v1::Optimizer& optimizer = *plain.definition.mutable_optimizer();
    optimizer.set_weight_decay_factor(static_cast<float>(Below(10)) / 100);
    optimizer.set_learning_rate(static_cast<float>(1 + Below(10)) / 50);
    plain.table = Must(Table::Make(0, plain.definition));
    UntilAcknowledged([&] {
      return store_.space()->SetOptimizer(Named(plain.table->name()), optimizer).status();
    });
  }

  void Update() {
    v1::UpdateRequest request;
    *request.mutable_writer() = NextRequest();
    if (Chance(50)) request.set_step(static_cast<int64_t>(Below(1000)));
    for (auto& [name, plain] : model_) {
      if (Chance(40)) continue;
      const bool own_rate = Chance(30);
      std::vector<int64_t> all_ids;
      std::vector<float> all_gradients;
      for (uint64_t features = 1 + Below(2); features > 0; --features) {
        const std::vector<int64_t> ids = Ids(plain);
        std::vector<float> gradients = Values(ids.size() * plain.table->dim());
        if (!ids.empty() && Chance(10)) gradients[Below(gradients.size())] = 1e30F;
        AddFeature(request, name, ids, gradients);
        if (own_rate) request.mutable_features()->rbegin()->set_learning_rate(0.03F);
        all_ids.insert(all_ids.end(), ids.begin(), ids.end());
        all_gradients.insert(all_gradients.end(), gradients.begin(), gradients.end());
      }
      plain.Update(all_ids, all_gradients, own_rate ? 0.03F : plain.table->rule().learning_rate);
      if (request.has_step()) plain.step = std::max(plain.step.value_or(0), request.step());
    }
    UntilAcknowledged([&] { return store_.Update(request); });
  }

  void Load() {
    PlainTable& plain = AnyTable();
    const std::vector<int64_t> ids = Ids(plain);
    const size_t dim = plain.table->dim();
    const size_t slot_dim = plain.table->slot_dim();
    v1::LoadRequest request;
    *request.mutable_header()->mutable_table() = Named(plain.table->name());
    *request.mutable_header()->mutable_writer() = NextRequest();
    request.mutable_header()->set_rows(std::ssize(ids));
    v1::Rows& rows = *request.mutable_rows();
    rows.set_ids(std::string(AsBytes(ids)));
    for (const int64_t id : ids) {
      std::vector<float>& row = plain.rows[id] = Values(plain.table->floats_per_row());
      rows.mutable_parameters()->append(std::string(AsBytes(std::span(row).first(dim))));
      for (size_t k = 0; const char* slot : plain.table->rule().slots()) {
        const std::span<float> values = std::span(row).subspan(dim + k++ * slot_dim, slot_dim);
        for (float& value : values) value = std::abs(value);
        (*rows.mutable_slots())[slot].append(std::string(AsBytes(values)));
      }
    }
    UntilAcknowledged([&] { return store_.Load(request); });
  }

  void Checkpoint() {
    v1::CreateCheckpointRequest request;
    request.set_name(absl::StrCat("checkpoint", Below(3)));
    request.set_overwrite(true);
    request.set_uid(1 + Below(1U << 30));
    UntilAcknowledged([&] { return checkpoints_.Create(*store_, request, Listen); }, 80);
    saved_.insert_or_assign(request.name(), model_);
  }

  void RestoreOrDelete() {
    if (saved_.empty()) return;
    const auto chosen = std::next(saved_.begin(), Below(saved_.size()));
    if (Chance(25)) {
      v1::CheckpointRequest request;
      request.set_name(chosen->first);
      UntilAcknowledged([&] { return GoneIsOk(checkpoints_.Delete(*store_, request).status()); });
      saved_.erase(chosen);
      return;
    }
    v1::RestoreCheckpointRequest request;
    request.set_name(chosen->first);
    request.set_token(1 + Below(1U << 30));
    if (Chance(50)) request.set_shards(static_cast<int>(1 + Below(5)));
    const uint64_t generation = store_.space()->generation();
    UntilAcknowledged(
        [&] {
          // Whatever a fault has left is the old state or the new one, whole.
          const bool restored = store_.space()->generation() != generation;
          for (const auto& [name, plain] : restored ? chosen->second : model_)
            RETURN_IF_ERROR(TryCheckWhole(plain));
          return checkpoints_.Restore(*store_, request, Listen);
        },
        120);
    ASSERT_GT(store_.space()->generation(), generation);
    model_ = chosen->second;
  }

  void CheckLookup() {
    const PlainTable& plain = AnyTable();
    const std::vector<int64_t> ids = Ids(plain);
    std::vector<float> expected;
    for (const int64_t id : ids) {
      std::copy_n(plain.Row(id).begin(), plain.table->dim(), std::back_inserter(expected));
    }
    std::vector<float> found;
    ASSERT_OK(store_.Retrying([&] {
      ASSIGN_OR_RETURN(found, store_.Lookup(plain.table->name(), ids));
      return absl::OkStatus();
    }));
    ASSERT_TRUE(AsBytes(found) == AsBytes(expected));
  }

  void CheckWhole(const PlainTable& plain) {
    ASSERT_OK(store_.Retrying([&] { return TryCheckWhole(plain); }));
  }

  // An error says that the table cannot be read just now. What is read has to be right.
  absl::Status TryCheckWhole(const PlainTable& plain) {
    const std::string& name = plain.table->name();
    ASSIGN_OR_RETURN(const v1::TableInfo info, store_.space()->DescribeTable(Named(name)));
    ASSIGN_OR_RETURN(const TestStore::Rows rows, store_.TryRetrieve(name));
    Compare(plain, info, rows);
    return absl::OkStatus();
  }

  static void Compare(const PlainTable& plain, const v1::TableInfo& info,
                      const TestStore::Rows& rows) {
    ASSERT_EQ(info.rows(), plain.rows.size());
    ASSERT_EQ(info.skipped_steps(), plain.skipped_steps);
    ASSERT_EQ(info.has_step() ? std::optional(info.step()) : std::nullopt, plain.step);
    ASSERT_EQ(info.partial_loads_size(), 0);
    ASSERT_EQ(rows.size(), plain.table->vocabulary_size().value_or(plain.rows.size()));
    for (const auto& [id, row] : rows) ASSERT_TRUE(AsBytes(row) == AsBytes(plain.Row(id))) << id;
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  const ErasureLayout layout_ = LayoutFor(GetParam());
  TestStore store_{OptionsFor(GetParam()), static_cast<uint64_t>(GetParam()), layout_};
  std::vector<int64_t> order_ = Range(layout_.pieces());  // Of the drives; victims come first.
  std::map<FaultyDrive*, FaultyDrive::Contents> backups_;
  std::map<std::string, PlainTable> model_;
  std::map<std::string, std::map<std::string, PlainTable>> saved_;
  Checkpoints checkpoints_;
  std::array<v1::Writer, 3> writers_;
};

int Seeds() {
  const char* text = std::getenv("EMBANK_SEEDS");
  int seeds = 0;
  return text != nullptr && absl::SimpleAtoi(text, &seeds) ? seeds : 14;
}

INSTANTIATE_TEST_SUITE_P(Seeds, ModelTest, testing::Range(0, Seeds()));

TEST_P(ModelTest, StoreAgreesWithAPlainMap) {
  for (int i = 0; i < 3; ++i) Create();
  for (int operation = 0; operation < 150 && !HasFatalFailure(); ++operation) {
    SCOPED_TRACE(absl::StrCat("operation ", operation));
    if (Chance(3)) HarmVictims();
    if (Chance(10)) store_->storage().monitor().Probe(/*force=*/true);
    if (Chance(6)) Heal();
    if (Chance(10)) Rot();
    const uint64_t kind = Below(100);
    if (kind < 4) {
      Checkpoint();
    } else if (kind < 8) {
      RestoreOrDelete();
    } else if (kind < 48) {
      Update();
    } else if (kind < 72) {
      CheckLookup();
    } else if (kind < 80) {
      Load();
    } else if (kind < 85) {
      CheckWhole(AnyTable());
    } else if (kind < 90) {
      const auto work = Chance(50) ? &Shard::Snapshot : &Shard::WriteBack;
      const std::jthread rot = MaybeRotMeanwhile();
      ASSERT_OK(store_.Retrying([&] { return OnAnyShard(work); }));
    } else if (kind < 93) {
      SetOptimizer();
    } else if (kind < 95) {
      Create();
    } else if (kind < 96) {
      ASSERT_OK(store_.Retrying(
          [&] { return OnAnyShard([&](Shard& shard) { return shard.Reclaim(Below(2) == 0); }); }));
    } else {
      if (Chance(30)) ASSERT_OK(store_->Shutdown());
      Crash();
    }
  }
  Crash();
  for (const auto& [name, plain] : model_) CheckWhole(plain);
  // None of the rot has reached the drives.
  ASSERT_OK(store_->Shutdown());
  store_.Kill();
  std::filesystem::remove_all(store_.work_folder());
  ASSERT_OK(store_.Open());
  Heal();
  for (const auto& [name, plain] : model_) CheckWhole(plain);
  for (const auto& [name, tables] : saved_) {
    v1::CheckpointRequest request;
    request.set_name(name);
    EXPECT_OK(checkpoints_.Verify(*store_, request, Listen));
  }
}

}  // namespace
}  // namespace embank
