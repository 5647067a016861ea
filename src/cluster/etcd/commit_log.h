// The record of a cluster's recent commits, from which a server updates its image of the catalog
// without listing every key.

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "storage/catalog/catalog.h"

namespace embank {

// Each commit overwrites one of this many keys, chosen at random, with its changes. A reader that
// finds fewer new records than there were commits has missed one, and lists the catalog instead.
inline constexpr int kCommitLogKeys = 64;

// The record of a transaction's changes. That of a large one only says that they are left out.
std::string CommitRecordOf(const Catalog::Transaction& transaction);

// Makes the changes of the commit with that revision. Returns false, and changes nothing, if the
// record does not have them.
bool ApplyCommitRecord(const std::string& record, uint64_t revision,
                       std::map<std::string, Catalog::Entry>& entries);

}  // namespace embank
