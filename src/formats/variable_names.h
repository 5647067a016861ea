// How TensorFlow, Keras and Embank name a table's tensors.

#pragma once

#include <map>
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

// Keys by role.
using Roles = std::map<std::string, std::string>;

// An export's metadata has its table's definition as JSON, its namespace, and each role's key.
inline constexpr char kDefinitionMetadata[] = "embank.definition";
inline constexpr char kNamespaceMetadata[] = "embank.namespace";
inline constexpr char kRoleMetadata[] = "embank.key.";

// A TF2 key is a path of Python attributes and then this. A slot's path is that of its variable,
// kSlotMarker, that of its optimizer, and its name.
inline constexpr absl::string_view kVariableSuffix = "/.ATTRIBUTES/VARIABLE_VALUE";
inline constexpr absl::string_view kSlotMarker = "/.OPTIMIZER_SLOT/";

// These convert between an attribute's name and its escaped form in a TF2 key.
std::string EscapeAttribute(absl::string_view name);
std::string UnescapeAttribute(absl::string_view escaped);

// The key that a user means by `name`: itself, or with the suffix of TF2. Empty if there is none.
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

// The last attribute or scope in a table's key.
std::string ShortName(const std::string& key);

// The key that TensorFlow gives the tensor in `role` for the table at `key`: as TF1's optimizer
// with these `slots` does, or for a TF2 key as TPUEmbedding does.
std::string TensorFlowKey(const std::string& key, const std::string& role,
                          std::span<const std::string> slots);

}  // namespace embank::formats
