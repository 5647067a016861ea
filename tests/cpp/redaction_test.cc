// What a token for some namespaces is told of an error.

#include "src/server/redaction.h"

#include <gtest/gtest.h>

namespace embank {
namespace {

std::string Shown(absl::string_view message) {
  return HideOtherNamespaces(message, {Role::kWrite, {"ads"}}, {"00000000000000ad"});
}

TEST(RedactionTest, HidesOtherNamespacesAndKeepsTheDriveAndTheCause) {
  const struct {
    const char* whole;
    const char* shown;
  } cases[] = {
      {"cannot write /my disk/0123456789abcdef/000001/hr-00001-of-00008/a.sst: No space left",
       "cannot write /my disk/<another namespace>: No space left"},
      {"cannot list /d/0123456789abcdef: I/O error",
       "cannot list /d/<another namespace>: I/O error"},
      {"shard ads-00001-of-00002: shard ads-2-00001-of-00008: failed",
       "shard ads-00001-of-00002: shard <another namespace>: failed"},
      {"shard ads-00000-of-00001-00000-of-00001", "shard <another namespace>"},
      {R"(the store's table 'it\'s' in /w/0123456789abcdef/000001 is damaged)",
       "the store's table '...' in /w/<another namespace> is damaged"},
      {"cannot open '/d/0123456789abcdef/000001'", "cannot open '...'"},
      {"namespace 'hr' was dropped", "namespace '...' was dropped"},
      {"the entry namespaces/hr is damaged", "the entry namespaces/<another namespace> is damaged"},
      {"table 'mine': mend these:\n  /a/0123456789abcdef/x: gone\n  /b/00000000000000ad/x: gone",
       "table 'mine': mend these:\n  /a/<another namespace>: gone\n  /b/00000000000000ad/x: gone"},
  };
  for (const auto& [whole, shown] : cases) EXPECT_EQ(Shown(whole), shown);
}

TEST(RedactionTest, LeavesTheCallersOwnAlone) {
  for (const char* own : {
           "namespace 'ads' has no table 'emb/part-00000-of-00004'; create it first",
           "checkpoint 'model-00000-of-00001' of namespace 'ads': it exists",
           "/d/00000000000000ad/000001/ads-00001-of-00008/000002-0123456789abcdef.snapshot is gone",
           "cannot create /d/fedcba9876543210/000001/ads-00000-of-00008: it is new",
           "/w/staging/0123456789abcdef/0/a.sst is damaged",
           "store 0123456789abcdef isn't the client's '",
       }) {
    EXPECT_EQ(Shown(own), own);
  }
}

}  // namespace
}  // namespace embank
