// Where things are: keys in the catalog, and folders on the drive and the local disk.

#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"

namespace embank::keys {

inline constexpr char kStore[] = "store";
inline constexpr char kNamespaces[] = "namespaces/";
// A namespace that is gone, but whose files may not be yet. The rest of the key is its folder.
inline constexpr char kDropped[] = "dropped/";

// A namespace's folder, on the drive and among the working copies.
inline std::string Folder(uint64_t uid) { return absl::StrFormat("%016x", uid); }

inline std::string Namespace(const std::string& name) { return kNamespaces + name; }
inline std::string Tables(uint64_t uid) { return absl::StrFormat("tables/%016x/", uid); }
inline std::string Shards(uint64_t uid) { return absl::StrFormat("shards/%016x/", uid); }

inline std::string Table(uint64_t uid, uint32_t number) {
  return absl::StrFormat("%s%010d", Tables(uid), number);
}
inline std::string Shard(uint64_t uid, uint32_t index) {
  return absl::StrFormat("%s%05d", Shards(uid), index);
}

}  // namespace embank::keys
