#include "src/checkpoint/copy_set.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <regex>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "src/shard/snapshot.h"
#include "src/table/partition.h"
#include "storage/base/checksum.h"
#include "storage/base/envelope.h"
#include "storage/base/status.h"

namespace embank {
namespace {

using Index = stored::CopyIndex;

constexpr absl::string_view kMagic = "EMBKCOPY";
constexpr char kIndexSuffix[] = ".checkpoint";
constexpr char kPieceFolder[] = "files";
// Keeps the disks, the network and the server busy at the same time.
constexpr size_t kShardsAtOnce = 4;

const std::string& NameOf(const Index& index) { return index.checkpoint().info().name(); }
int ShardsOf(const Index& index) { return index.checkpoint().manifests_size(); }
std::string IndexPath(const Index& index) { return NameOf(index) + kIndexSuffix; }
std::string ManifestPath(const Index& index, int shard) {
  return ShardedName(NameOf(index), shard, ShardsOf(index));
}

// An envelope's last bytes are its checksum, which makes the checksum of the whole a constant.
uint32_t Fingerprint(absl::string_view sealed) {
  return Crc32c(sealed.substr(0, sealed.size() - sizeof(uint32_t)));
}

ErasureObject ObjectOf(const Index& index, const stored::SnapshotManifest::File& file) {
  return {file.identity(), file.bytes(), {index.data_pieces(), index.parity_pieces()}};
}

std::string PiecePath(const ErasureObject& object, int piece) {
  return absl::StrFormat("%s/%s.k%d-m%d-p%d", kPieceFolder, object.id, object.layout.k,
                         object.layout.m, piece);
}

// A location may be a folder with other things in it, which must never be removed.
bool IsPiece(const std::string& name) {
  static const std::regex kPattern("[0-9a-f]{48}\\.k[0-9]+-m[0-9]+-p[0-9]+(\\.tmp)?");
  return std::regex_match(name, kPattern);
}

absl::StatusOr<Index> ReadIndex(Drive& location, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string sealed, location.Get(path));
  ASSIGN_OR_RETURN(auto index, UnsealMessage<Index>(kMagic, sealed, location.Describe(path)));
  const int64_t pieces = int64_t{index.data_pieces()} + index.parity_pieces();
  if (IndexPath(index) != path || index.manifest_checksums_size() != ShardsOf(index) ||
      index.data_pieces() < 1 || index.parity_pieces() < 0 || pieces > ErasureCode::kMaxPieces) {
    return absl::DataLossError(absl::StrFormat(
        "%s is not the index of a copy of that name; if it was renamed, give it its name back",
        location.Describe(path)));
  }
  return index;
}

// The pieces' checksums would vouch for whatever rot the source has.
absl::Status ReadChecked(CopySet::Source source, int shard,
                         const stored::SnapshotManifest::File& file, CopySet::Visitor visit) {
  uint32_t checksum = 0;
  RETURN_IF_ERROR(source(shard, file.stored_name(), [&](absl::string_view bytes) {
    checksum = Crc32c(bytes, checksum);
    return visit(bytes);
  }));
  if (checksum == file.checksum()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrFormat("the server's file %s of shard %d is damaged; copy another checkpoint",
                      file.stored_name(), shard));
}

}  // namespace

absl::StatusOr<std::vector<Index>> CopySet::ReadIndexes(bool strict) {
  std::map<std::string, Index> found;
  std::map<std::string, absl::Status> unreadable;
  absl::Status unlisted;
  for (const auto& location : locations_) {
    const absl::StatusOr<std::vector<std::string>> names = location->List("");
    unlisted.Update(names.status());
    for (const std::string& name : names.value_or(std::vector<std::string>())) {
      if (!name.ends_with(kIndexSuffix)) continue;
      const absl::StatusOr<Index> index = ReadIndex(*location, name);
      if (absl::IsFailedPrecondition(index.status())) unlisted.Update(index.status());
      if (!index.ok()) {
        unreadable[name] = index.status();
      } else if (found.try_emplace(name, *index).first->second.checkpoint().info().uid() !=
                 index->checkpoint().info().uid()) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "%s is another checkpoint than that of the same name in an earlier location; give only "
            "locations that were written together",
            location->Describe(name)));
      }
    }
  }
  if (strict || found.empty()) {
    RETURN_IF_ERROR(unlisted);
    for (const auto& [name, status] : unreadable) {
      if (!found.contains(name)) return status;
    }
  }
  std::vector<Index> indexes;
  indexes.reserve(found.size());
  for (auto& [name, index] : found) indexes.push_back(std::move(index));
  std::ranges::sort(indexes, {},
                    [](const Index& index) { return index.checkpoint().info().time_micros(); });
  return indexes;
}

absl::StatusOr<std::vector<Index>> CopySet::List() { return ReadIndexes(/*strict=*/false); }

absl::StatusOr<Index> CopySet::Find(const std::string& name) {
  ASSIGN_OR_RETURN(const std::vector<Index> indexes, List());
  const auto found = std::ranges::find(indexes, name, NameOf);
  if (found != indexes.end()) return *found;
  return absl::NotFoundError(absl::StrFormat(
      "there is no finished copy of checkpoint '%s' in %s; see `embank checkpoint list --from`",
      name, locations_.front()->Describe("")));
}

absl::StatusOr<CopySet::Manifest> CopySet::ReadManifest(const Index& index, int shard) {
  const std::string path = ManifestPath(index, shard);
  for (const auto& location : locations_) {
    std::string sealed = location->Get(path).value_or("");
    auto parsed = ParseManifest(sealed, path);
    if (parsed.ok() && Fingerprint(sealed) == index.manifest_checksums(shard)) {
      return Manifest{std::move(sealed), *std::move(parsed)};
    }
  }
  return absl::DataLossError(
      absl::StrFormat("the manifest %s is damaged or missing in every location; give more "
                      "locations, or use another copy",
                      path));
}

absl::StatusOr<std::set<std::string>> CopySet::PiecesOf(const std::vector<Index>& indexes) {
  std::set<std::string> pieces;
  for (const Index& index : indexes) {
    for (int shard = 0; shard < ShardsOf(index); ++shard) {
      ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(index, shard));
      for (const auto& file : manifest.parsed.files()) {
        const ErasureObject object = ObjectOf(index, file);
        for (int piece = 0; piece < object.layout.pieces(); ++piece)
          pieces.insert(PiecePath(object, piece));
      }
    }
  }
  return pieces;
}

void CopySet::Begin(const stored::CheckpointRecord& checkpoint) {
  holders_.clear();
  for (const auto& location : locations_) {
    for (const std::string& name :
         location->List(kPieceFolder).value_or(std::vector<std::string>())) {
      holders_.emplace(absl::StrCat(kPieceFolder, "/", name), location.get());
    }
  }
  done_ = 0;
  total_ = checkpoint.info().bytes();
  Advance(0);
}

ErasureReader CopySet::OpenFile(const ErasureObject& object) {
  ErasureReader::Files files(object.layout.pieces());
  ErasureReader::Twins twins;
  for (int piece = 0; piece < object.layout.pieces(); ++piece) {
    const std::string path = PiecePath(object, piece);
    for (auto [it, end] = holders_.equal_range(path); it != end; ++it) {
      auto file = it->second->Open(path);
      if (!file.ok()) continue;
      if (files[piece]) {
        twins.emplace(piece, *std::move(file));
      } else {
        files[piece] = *std::move(file);
      }
    }
  }
  return {object, std::move(files), nullptr, {}, std::move(twins)};
}

absl::StatusOr<uint64_t> CopySet::Write(const stored::CheckpointRecord& checkpoint, int parity,
                                        Source source) {
  const auto places = static_cast<int>(locations_.size());
  if (parity < 0 || parity >= places || places > ErasureCode::kMaxPieces) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the parity is %d with %d locations; give more locations than parity, and at most %d",
        parity, places, ErasureCode::kMaxPieces));
  }
  Index index;
  *index.mutable_checkpoint() = checkpoint;
  index.set_data_pieces(places - parity);
  index.set_parity_pieces(parity);
  ASSIGN_OR_RETURN(std::vector<Index> others, ReadIndexes(/*strict=*/true));
  if (const auto same = std::ranges::find(others, NameOf(index), NameOf); same != others.end()) {
    if (same->checkpoint().info().uid() != checkpoint.info().uid() ||
        same->data_pieces() != index.data_pieces() || same->parity_pieces() != parity) {
      return absl::AlreadyExistsError(absl::StrFormat(
          "the locations hold a %d+%d copy named '%s' of another checkpoint or layout; remove it "
          "with `embank checkpoint delete --from`, or copy elsewhere",
          same->data_pieces(), same->parity_pieces(), NameOf(index)));
    }
    others.erase(same);
  }
  const std::set<std::string> trusted = PiecesOf(others).value_or(std::set<std::string>());

  Begin(checkpoint);
  uint64_t fetched = 0;
  for (int shard = 0; shard < ShardsOf(index); ++shard) {
    std::string sealed;
    RETURN_IF_ERROR(source(shard, checkpoint.manifests(shard), [&](absl::string_view bytes) {
      absl::StrAppend(&sealed, bytes);
      return absl::OkStatus();
    }));
    ASSIGN_OR_RETURN(const auto manifest, ParseManifest(sealed, checkpoint.manifests(shard)));
    for (const auto& file : manifest.files()) {
      ASSIGN_OR_RETURN(const bool written,
                       WriteFile(ObjectOf(index, file), trusted, [&](Visitor visit) {
                         return ReadChecked(source, shard, file, visit);
                       }));
      fetched += written ? file.bytes() : 0;
    }
    index.add_manifest_checksums(Fingerprint(sealed));
    for (const auto& location : locations_)
      RETURN_IF_ERROR(location->Put(ManifestPath(index, shard), sealed));
  }
  const std::string sealed = Seal(kMagic, index.SerializeAsString());
  for (const auto& location : locations_) RETURN_IF_ERROR(location->Put(IndexPath(index), sealed));
  return fetched;
}

absl::StatusOr<bool> CopySet::WriteFile(const ErasureObject& object,
                                        const std::set<std::string>& trusted,
                                        absl::FunctionRef<absl::Status(Visitor)> read) {
  // Piece i belongs in location i, wherever else an earlier order may have put it.
  ErasureReader::Files present(locations_.size());
  bool all_trusted = true;
  for (int piece = 0; piece < object.layout.pieces(); ++piece) {
    const std::string path = PiecePath(object, piece);
    // An interrupted copy may have left the piece unsynced.
    if (holders_.contains(path) && locations_[piece]->Sync(path).ok()) {
      present[piece] = locations_[piece]->Open(path).value_or(nullptr);
    }
    all_trusted = all_trusted && trusted.contains(path) && present[piece] &&
                  present[piece]->size() == object.PieceFileBytes();
  }
  const std::set<int> wanted =
      all_trusted ? std::set<int>() : ErasureReader(object, std::move(present)).Scrub().pieces;
  if (wanted.empty()) {
    Advance(object.length);
    return false;
  }
  std::vector<std::unique_ptr<FileWriter>> files(locations_.size());
  for (const int piece : wanted) {
    ASSIGN_OR_RETURN(files[piece], locations_[piece]->Draft(PiecePath(object, piece)));
  }
  ErasureWriter writer(object, [&](const Stripe& stripe) {
    for (const int piece : wanted) {
      RETURN_IF_ERROR(files[piece]->Append({{stripe.heads[piece], stripe.Run(piece)}}));
    }
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(read([&](absl::string_view bytes) {
    Advance(bytes.size());
    return writer.Append(bytes);
  }));
  RETURN_IF_ERROR(writer.Finish());
  for (const int piece : wanted) RETURN_IF_ERROR(files[piece]->Sync());
  return true;
}

absl::Status CopySet::Read(const Index& index, Sink sink) {
  Begin(index.checkpoint());
  absl::Mutex progress_mu;
  std::atomic<int> next = 0;
  const auto read_shards = [&] {
    absl::Status read;
    for (int shard = next++; shard < ShardsOf(index); shard = next++) {
      read = ReadShard(index, shard, sink, [&](uint64_t bytes) {
        const absl::MutexLock lock(&progress_mu);
        Advance(bytes);
      });
      if (!read.ok()) next = ShardsOf(index);
    }
    return read;
  };
  std::array<std::future<absl::Status>, kShardsAtOnce> readers;
  for (auto& reader : readers) reader = std::async(std::launch::async, read_shards);
  absl::Status outcome;
  for (auto& reader : readers) outcome.Update(reader.get());
  return outcome;
}

absl::Status CopySet::ReadShard(const Index& index, int shard, Sink sink,
                                absl::FunctionRef<void(uint64_t)> advance) {
  ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(index, shard));
  RETURN_IF_ERROR(sink(shard, index.checkpoint().manifests(shard), 0, manifest.sealed));
  for (const auto& file : manifest.parsed.files()) {
    uint64_t offset = 0;
    absl::Status sent;
    const absl::Status read =
        ReadInParts(OpenFile(ObjectOf(index, file)), [&](absl::string_view bytes) {
          sent = sink(shard, file.stored_name(), offset, bytes);
          offset += bytes.size();
          advance(bytes.size());
          return sent;
        });
    RETURN_IF_ERROR(sent);
    if (!read.ok()) {
      return absl::DataLossError(absl::StrFormat(
          "the copy of '%s' cannot be read: %s; give more of its locations, or use another copy",
          NameOf(index), read.message()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<CopySet::Health> CopySet::Verify(const Index& index) {
  Begin(index.checkpoint());
  Health health;
  for (const auto& location : locations_) {
    if (!ReadIndex(*location, IndexPath(index)).ok())
      health.damage.push_back(location->Describe(IndexPath(index)));
  }
  for (int shard = 0; shard < ShardsOf(index); ++shard) {
    ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(index, shard));
    const std::string path = ManifestPath(index, shard);
    for (const auto& location : locations_) {
      if (location->Get(path).value_or("") != manifest.sealed)
        health.damage.push_back(location->Describe(path));
    }
    for (const auto& file : manifest.parsed.files()) {
      const ErasureObject object = ObjectOf(index, file);
      const ErasureReader::Damage damage = OpenFile(object).Scrub();
      health.restorable = health.restorable && damage.readable;
      for (const int piece : damage.pieces) {
        const auto holder = holders_.find(PiecePath(object, piece));
        health.damage.push_back(holder != holders_.end() ? holder->second->Describe(holder->first)
                                                         : PiecePath(object, piece));
      }
      Advance(object.length);
    }
  }
  return health;
}

absl::Status CopySet::Delete(const std::vector<Index>& doomed) {
  ASSIGN_OR_RETURN(std::vector<Index> kept, ReadIndexes(/*strict=*/true));
  std::erase_if(kept, [&](const Index& index) {
    return std::ranges::count(doomed, NameOf(index), NameOf) > 0;
  });
  ASSIGN_OR_RETURN(const std::set<std::string> needed, PiecesOf(kept));
  for (const Index& index : doomed) {
    for (const auto& location : locations_) RETURN_IF_ERROR(location->Remove(IndexPath(index)));
  }
  for (const auto& location : locations_) {
    for (const Index& index : doomed) {
      for (int shard = 0; shard < ShardsOf(index); ++shard)
        RETURN_IF_ERROR(location->Remove(ManifestPath(index, shard)));
    }
    ASSIGN_OR_RETURN(const std::vector<std::string> names, location->List(kPieceFolder));
    for (const std::string& name : names) {
      const std::string path = absl::StrCat(kPieceFolder, "/", name);
      if (IsPiece(name) && !needed.contains(path)) RETURN_IF_ERROR(location->Remove(path));
    }
  }
  return absl::OkStatus();
}

}  // namespace embank
