#include "src/formats/variable_names.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace embank::formats {
namespace {

constexpr const char* kSlots[] = {"accumulators", "linears", "momenta", "velocities"};
constexpr const char* kOtherRoles[] = {kIds, kScales, kZeroPoints, kEvictedIds};

// The slots of TF1, which follow a table's name and a slash.
struct Tf1Slot {
  absl::string_view name;
  absl::string_view role;
  absl::string_view optimizer_slots;
};
constexpr Tf1Slot kTf1Slots[] = {
    {"Adagrad", "accumulators", "accumulators"},
    {"Ftrl", "accumulators", "accumulators,linears"},
    {"Ftrl_1", "linears", "accumulators,linears"},
    {"Adam", "momenta", "momenta,velocities"},
    {"Adam_1", "velocities", "momenta,velocities"},
    {"Adam/m", "momenta", "momenta,velocities"},
    {"Adam/v", "velocities", "momenta,velocities"},
    {"Momentum", "momenta", "momenta"},
};

// The slots of TF2 optimizers. `momentum` is not among them, since two rules use that name: one
// sums gradients, as Embank does, and Keras's sums steps.
constexpr std::pair<absl::string_view, absl::string_view> kTf2Slots[] = {
    {"accum", "accumulators"}, {"accumulator", "accumulators"},
    {"linear", "linears"},     {"m", "momenta"},
    {"v", "velocities"},
};

bool NamesSlot(absl::string_view name) { return std::ranges::count(kSlots, name) > 0; }

bool IsMatrix(const Tensor& tensor) {
  return tensor.shape.size() == 2 && (IsFloat(tensor.dtype) || tensor.dtype == DType::kInt8);
}

// Keras 3 numbers the variables of an optimizer, and saves nothing that ties them to a table.
bool IsKerasOptimizerVariable(absl::string_view key) {
  if (!absl::ConsumeSuffix(&key, kVariableSuffix)) return false;
  const size_t slash = key.find_last_not_of("0123456789");
  return slash != absl::string_view::npos &&
         absl::EndsWith(key.substr(0, slash + 1), "/_variables/");
}

// The role of a tensor among KeysUnder(key), or nothing.
absl::string_view RoleOf(absl::string_view key, absl::string_view member) {
  const bool is_tf2 = absl::ConsumeSuffix(&key, kVariableSuffix);
  absl::string_view name = absl::StripSuffix(member, kVariableSuffix);
  name.remove_prefix(std::min(key.size(), name.size()));
  if (absl::StartsWith(name, kSlotMarker)) {
    name.remove_prefix(name.rfind('/') + 1);
    for (const auto& [slot, role] : kTf2Slots) {
      if (name == slot) return role;
    }
  } else if (absl::ConsumePrefix(&name, is_tf2 ? ".S" : "/") && !is_tf2) {
    for (const Tf1Slot& slot : kTf1Slots) {
      if (name == slot.name) return slot.role;
    }
  }
  return NamesSlot(name) ? name : "";
}

// What an export has recorded, if `key` is its table.
std::optional<Roles> RecordedRoles(const TensorFile& file, const std::string& key) {
  Roles roles;
  for (const auto& [name, value] : file.metadata) {
    if (absl::string_view role = name; absl::ConsumePrefix(&role, kRoleMetadata)) {
      roles.emplace(role, value);
    }
  }
  const auto parameters = roles.extract(kParameters);
  return parameters && parameters.mapped() == key ? std::optional(roles) : std::nullopt;
}

// The tensors that are named after their roles, as a saved result of `retrieve` has them.
Roles PlainRoles(const TensorFile& file, const std::string& key) {
  Roles roles;
  const auto add = [&](const char* role, const std::string& other) {
    if (other != key && file.tensors.contains(other)) roles[role] = other;
  };
  for (const char* role : kOtherRoles) add(role, role);
  if (key == kParameters) {
    for (const char* role : kSlots) add(role, role);
  }
  // The two halves of one of TensorFlow's hash tables.
  if (absl::string_view table = key; absl::ConsumeSuffix(&table, "-values")) {
    add(kIds, absl::StrCat(table, "-keys"));
  }
  return roles;
}

// The related tensors that can be recognised by their names, which those of Keras 3 cannot.
RelatedTensors RelatedByName(const TensorFile& file, const std::string& key) {
  if (std::optional<Roles> roles = RecordedRoles(file, key)) return {*std::move(roles)};
  RelatedTensors found{PlainRoles(file, key)};
  std::map<std::string, std::vector<std::string>> claims;
  for (const std::string& member : KeysUnder(file, key)) {
    const absl::string_view role = RoleOf(key, member);
    if (!role.empty()) {
      claims[std::string(role)].push_back(member);
    } else if (file.tensors.at(member).shape == file.tensors.at(key).shape) {
      found.unexplained.push_back(member);
    }
  }
  for (const auto& [role, members] : claims) {
    if (members.size() == 1) {
      found.roles[role] = members.front();
    } else {
      found.unexplained.insert(found.unexplained.end(), members.begin(), members.end());
    }
  }
  return found;
}

}  // namespace

std::span<const char* const> SlotNames() { return kSlots; }

std::string EscapeAttribute(absl::string_view name) {
  return absl::StrReplaceAll(name, {{".", ".."}, {"/", ".S"}});
}

std::string UnescapeAttribute(absl::string_view escaped) {
  return absl::StrReplaceAll(escaped, {{"..", "."}, {".S", "/"}});
}

std::string FindKey(const TensorFile& file, const std::string& name) {
  for (const std::string& key : {name, absl::StrCat(name, kVariableSuffix)}) {
    if (file.tensors.contains(key)) return key;
  }
  return "";
}

std::vector<std::string> KeysUnder(const TensorFile& file, const std::string& key) {
  std::vector<std::string> keys;
  const auto add = [&](const std::string& prefix) {
    for (auto entry = file.tensors.lower_bound(prefix);
         entry != file.tensors.end() && entry->first.starts_with(prefix); ++entry) {
      if (entry->first != key) keys.push_back(entry->first);
    }
  };
  if (absl::string_view path = key; absl::ConsumeSuffix(&path, kVariableSuffix)) {
    add(absl::StrCat(path, ".S"));
    add(absl::StrCat(path, kSlotMarker));
  } else {
    add(key + "/");
  }
  return keys;
}

RelatedTensors FindRelatedTensors(const TensorFile& file, const std::string& key) {
  RelatedTensors found = RelatedByName(file, key);
  if (IsKerasOptimizerVariable(key)) return found;
  for (const auto& [other, tensor] : file.tensors) {
    if (IsKerasOptimizerVariable(other) && tensor.shape == file.tensors.at(key).shape) {
      found.unexplained.push_back(other);
    }
  }
  return found;
}

std::vector<std::string> FindTables(const TensorFile& file) {
  std::vector<std::string> tables;
  std::set<std::string> taken;
  for (const auto& [key, tensor] : file.tensors) {
    if (!IsMatrix(tensor) || IsKerasOptimizerVariable(key)) continue;
    tables.push_back(key);
    const RelatedTensors related = RelatedByName(file, key);
    for (const auto& [role, other] : related.roles) taken.insert(other);
    taken.insert(related.unexplained.begin(), related.unexplained.end());
  }
  std::erase_if(tables, [&](const std::string& key) { return taken.contains(key); });
  return tables;
}

std::string ShortName(const std::string& key) {
  absl::string_view path = key;
  const bool is_tf2 = absl::ConsumeSuffix(&path, kVariableSuffix);
  const absl::string_view last = path.substr(path.rfind('/') + 1);
  return is_tf2 ? UnescapeAttribute(last) : std::string(last);
}

std::string TensorFlowKey(const std::string& key, const std::string& role,
                          std::span<const std::string> slots) {
  if (absl::string_view path = key; absl::ConsumeSuffix(&path, kVariableSuffix)) {
    return absl::StrCat(path, ".S", role, kVariableSuffix);
  }
  for (const Tf1Slot& slot : kTf1Slots) {
    if (slot.role == role && slot.optimizer_slots == absl::StrJoin(slots, ",")) {
      return absl::StrCat(key, "/", slot.name);
    }
  }
  return absl::StrCat(key, "/", role);
}

}  // namespace embank::formats
