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

constexpr absl::string_view kValuesSuffix = "-values";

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
  return IsSlot(name) ? name : "";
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
  if (const std::string keys = HashTableKeys(file, key); !keys.empty()) add(kIds, keys);
  return roles;
}

// The related tensors that can be recognised by their names, which those of Keras 3 cannot.
RelatedTensors RelatedByName(const TensorFile& file, const std::string& key) {
  if (const std::optional<std::string> record = RecordOf(file, key)) {
    Roles roles = RecordedRoles(file, *record);
    roles.erase(kParameters);
    return {std::move(roles)};
  }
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

// The last attribute or scope in a table's key.
std::string ShortName(const std::string& key) {
  absl::string_view path = key;
  const bool is_tf2 = absl::ConsumeSuffix(&path, kValuesSuffix)
                          ? absl::ConsumeSuffix(&path, kHashTableSuffix)
                          : absl::ConsumeSuffix(&path, kVariableSuffix);
  const absl::string_view last = path.substr(path.rfind('/') + 1);
  return is_tf2 ? UnescapeAttribute(last) : std::string(last);
}

}  // namespace

std::span<const char* const> SlotNames() { return kSlots; }

bool IsSlot(absl::string_view role) { return std::ranges::count(kSlots, role) > 0; }

std::map<std::string, std::string> RecordsOf(const TensorFile& file) {
  const std::string suffix = absl::StrCat(kRoleMetadata, kParameters);
  std::map<std::string, std::string> records;
  for (const auto& [name, key] : file.metadata) {
    if (name.starts_with(kMetadataPrefix) && name.ends_with(suffix)) {
      records[key] = name.substr(0, name.size() - suffix.size());
    }
  }
  return records;
}

std::optional<std::string> RecordOf(const TensorFile& file, const std::string& key) {
  const auto record = RecordsOf(file).extract(key);
  return record ? std::optional(record.mapped()) : std::nullopt;
}

Roles RecordedRoles(const TensorFile& file, const std::string& record) {
  Roles roles;
  for (const auto& [name, key] : file.metadata) {
    if (absl::string_view role = name; absl::ConsumePrefix(&role, record + kRoleMetadata)) {
      roles.emplace(role, key);
    }
  }
  return roles;
}

std::string RecordPrefix(size_t index) {
  return index == 0 ? kMetadataPrefix : absl::StrCat(kMetadataPrefix, index + 1, ".");
}

std::string KeysBesideValues(const std::string& key) {
  absl::string_view name = key;
  return absl::ConsumeSuffix(&name, kValuesSuffix) ? absl::StrCat(name, "-keys") : "";
}

std::string HashTableKeys(const TensorFile& file, const std::string& key) {
  std::string keys = KeysBesideValues(key);
  return file.tensors.contains(keys) ? keys : "";
}

std::string EscapeAttribute(absl::string_view name) {
  return absl::StrReplaceAll(name, {{".", ".."}, {"/", ".S"}});
}

std::string UnescapeAttribute(absl::string_view escaped) {
  return absl::StrReplaceAll(escaped, {{"..", "."}, {".S", "/"}});
}

std::string FindKey(const TensorFile& file, const std::string& name) {
  for (const std::string& key :
       {name, absl::StrCat(name, kVariableSuffix), absl::StrCat(name, kValuesSuffix),
        absl::StrCat(name, kHashTableSuffix, kValuesSuffix)}) {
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
  if (!tables.empty()) return tables;
  // A hash table of scalars is more often a counter than a table of width 1.
  for (const auto& [key, tensor] : file.tensors) {
    if (IsFloat(tensor.dtype) && !HashTableKeys(file, key).empty()) tables.push_back(key);
  }
  return tables;
}

std::string FindTableNamed(const TensorFile& file, const std::string& name) {
  const std::vector<std::string> tables = FindTables(file);
  std::string key = FindKey(file, name);
  if (std::ranges::count(tables, key) > 0 || !HashTableKeys(file, key).empty()) return key;
  if (std::ranges::count(tables, name, ShortName) != 1) return "";
  return *std::ranges::find(tables, name, ShortName);
}

std::string TensorFlowKey(const std::string& key, const std::string& role,
                          std::span<const std::string> slots) {
  if (std::string keys = KeysBesideValues(key); role == kIds && !keys.empty()) return keys;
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
