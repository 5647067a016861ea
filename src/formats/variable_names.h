// How TensorFlow, Keras and Embank name a table's tensors.

#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "src/formats/tensor.h"

namespace embank::formats {

// What a tensor is to a table is called its role: one of these, or the name of a slot.
inline constexpr char kParameters[] = "parameters";
inline constexpr char kIds[] = "ids";
inline constexpr char kScales[] = "scales";  // With the next, one for each row of int8 weights.
inline constexpr char kZeroPoints[] = "zero_points";
inline constexpr char kEvictedIds[] = "evicted_ids";  // Of any length. It marks a file of changes.
std::span<const char* const> SlotNames();
bool IsSlot(absl::string_view role);

// Keys by role.
using Roles = std::map<std::string, std::string>;

// An export's metadata has a record for each table: its definition as JSON, its namespace, each
// role's key, and the order of its partitions. The names in a record are its prefix and then these.
inline constexpr char kDefinitionMetadata[] = "definition";
inline constexpr char kSourceMetadata[] = "source";
inline constexpr char kNamespaceMetadata[] = "namespace";
inline constexpr char kRoleMetadata[] = "key.";
inline constexpr char kPartitionsMetadata[] = "partitions";

// The prefixes of the records in a file, by the key of each table's weights.
std::map<std::string, std::string> RecordsOf(const TensorFile& file);
std::optional<std::string> RecordOf(const TensorFile& file, const std::string& key);
Roles RecordedRoles(const TensorFile& file, const std::string& record);
// The prefix of a file's first record is "embank.", and those after it are "embank.2." and so on.
std::string RecordPrefix(size_t index);

// A TF2 key is a path of Python attributes and then this. A slot's path is that of its variable,
// kSlotMarker, that of its optimizer, and its name.
inline constexpr absl::string_view kVariableSuffix = "/.ATTRIBUTES/VARIABLE_VALUE";
inline constexpr absl::string_view kSlotMarker = "/.OPTIMIZER_SLOT/";

// A hash table is saved as NAME-keys and NAME-values. In TF2, NAME is its path and then this.
inline constexpr absl::string_view kHashTableSuffix = "/.ATTRIBUTES/table";

// NAME-keys for NAME-values, and otherwise nothing. The second also needs the file to have it.
std::string KeysBesideValues(const std::string& key);
std::string HashTableKeys(const TensorFile& file, const std::string& key);

// These convert between an attribute's name and its escaped form in a TF2 key.
std::string EscapeAttribute(absl::string_view name);
std::string UnescapeAttribute(absl::string_view escaped);

// The key that a user means by `name`: itself, or with the suffix of a TF2 variable or of a hash
// table. Empty if there is none.
std::string FindKey(const TensorFile& file, const std::string& name);

// The keys whose names put them under that of a table, as those of slots do.
std::vector<std::string> KeysUnder(const TensorFile& file, const std::string& key);

// The tensors that go with a table's weights.
struct RelatedTensors {
  Roles roles;
  // These look like optimizer state, but their names do not tell of which slot.
  std::vector<std::string> unexplained;
};
RelatedTensors FindRelatedTensors(const TensorFile& file, const std::string& key);

// The keys of the matrices that may be tables, and are not slots.
std::vector<std::string> FindTables(const TensorFile& file);

// The table among those whose key is `name`, or ends in it. Empty unless there is exactly one.
std::string FindTableNamed(const TensorFile& file, const std::string& name);

// The key that TensorFlow gives the tensor in `role` for the table at `key`: as TF1's optimizer
// with these `slots` does, or for a TF2 key as TPUEmbedding does.
std::string TensorFlowKey(const std::string& key, const std::string& role,
                          std::span<const std::string> slots);

}  // namespace embank::formats
