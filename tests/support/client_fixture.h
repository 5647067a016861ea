// A real server process with three shards, and a C++ client of it.

#pragma once

#include <csignal>
#include <cstdint>
#include <map>
#include <vector>

#include "src/client/client.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/server_process.h"
#include "tests/support/status_matchers.h"

namespace embank {

class ClientTest : public testing::Test {
 protected:
  // Under the sanitizers, this is also where the server's leaks would show.
  ~ClientTest() override {
    client_ = Client::Connect(server_.address());  // The server would wait for an open channel.
    EXPECT_EQ(server_.Stop(SIGTERM), 0);
  }

  std::vector<float> Lookup(const v1::TableInfo& table, const std::vector<int64_t>& ids) {
    std::vector<float> rows(ids.size() * table.definition().dim());
    EXPECT_OK(client_.Lookup({{{table, ids, rows}}}));
    return rows;
  }

  std::map<int64_t, uint32_t> Counts(const v1::TableInfo& table) {
    std::map<int64_t, uint32_t> counts;
    EXPECT_OK(client_.Retrieve(table, {.with_counts = true}, [&](const RowsView& rows) {
      for (size_t i = 0; i < rows.ids.size(); ++i) counts[rows.ids[i]] = rows.counts[i];
      return absl::OkStatus();
    }));
    return counts;
  }

  ScratchFolder folder_;
  ServerProcess server_{folder_ / "store", {"--shards=3"}};
  Client client_ = Client::Connect(server_.address());
};

}  // namespace embank
