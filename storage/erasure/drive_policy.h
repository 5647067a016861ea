// Everything that differs between one drive, several drives of one machine, and the servers of a
// cluster. A DriveSet chooses its policy at construction, and other code asks for the property that
// it depends on.

#pragma once

#include <cstdint>

namespace embank {

// Which threads make the calls on drives.
enum class DriveDispatch : uint8_t {
  // The caller's own, with no timeout.
  kInline,
  // One thread on the caller's core makes the calls in turn, since an append on a local disk takes
  // less time than waking a thread. More threads join it only if it is held up.
  kSharedThread,
  // One thread for each call, since each waits for the network.
  kThreadPerCall,
};

struct DrivePolicy {
  DriveDispatch dispatch = DriveDispatch::kInline;
  // The store can go on without a drive, so drives are probed and one that fails is left out.
  bool leaves_drives_out = false;
  // Files and journal records are cut into pieces, one for each drive. Otherwise they are stored
  // whole, and a snapshot's files can be hard links to the working copy.
  bool stripes_data = false;
  // A journal segment is one file, so removing it is atomic, and every recovery finds the same
  // tail. Otherwise only a snapshot fixes where the journal ended.
  bool has_atomic_segments = false;
  // The catalog is a file on these drives, so a start has to read k of them.
  bool holds_catalog = false;
  // There may be any number of drives, and it changes. So each object chooses k + m of them by its
  // key, and a file is striped anew when too few are left for its pieces.
  bool is_elastic = false;
  // Other servers write to these drives too. So a journal's owner registers the drives of each
  // segment and the next owner fences them, and a server may read files that another one heals.
  bool is_shared = false;
  // The drives are reached over a network. One that does not answer may well come back with its
  // pieces, so these are not taken for lost at once.
  bool is_remote = false;
};

inline constexpr DrivePolicy kSingleDrivePolicy = {
    .dispatch = DriveDispatch::kInline, .has_atomic_segments = true, .holds_catalog = true};

inline constexpr DrivePolicy kLocalDrivesPolicy = {.dispatch = DriveDispatch::kSharedThread,
                                                   .leaves_drives_out = true,
                                                   .stripes_data = true,
                                                   .holds_catalog = true};

inline constexpr DrivePolicy kClusterDrivesPolicy = {.dispatch = DriveDispatch::kThreadPerCall,
                                                     .leaves_drives_out = true,
                                                     .stripes_data = true,
                                                     .is_elastic = true,
                                                     .is_shared = true,
                                                     .is_remote = true};

}  // namespace embank
