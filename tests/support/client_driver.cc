// Makes calls with the C++ client for tests/python/cpp_client.py.
//
//   embank_client_driver ADDRESSES TIMEOUT_SECONDS IS_REPLICA [TLS_CA]
//
// Each line of the input is a verb and its ids. Each line of the output is a status code, a space,
// and the call's result or the message of its error. test_client_retries.py has the same verbs
// for Python.

#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "src/client/client.h"
#include "storage/base/status.h"

namespace embank {
namespace {

class Driver {
 public:
  explicit Driver(Client client) : client_(std::move(client)) {}

  // Returns the numbers that the call yields, if any.
  absl::StatusOr<std::string> Run(const std::string& verb, const std::vector<int64_t>& ids) {
    std::vector<float> rows(ids.size());  // The table's dim is 1.
    if (verb == "lookup") {
      RETURN_IF_ERROR(client_.Lookup({{{table_, ids, rows}}}));
      return absl::StrJoin(rows, " ");
    }
    if (verb == "retrieve") return Retrieve(ids);
    if (verb == "evict") {
      ASSIGN_OR_RETURN(const int64_t evicted, client_.Evict(table_, /*before_step=*/1));
      return absl::StrCat(evicted);
    }
    RETURN_IF_ERROR(RunWithoutResult(verb, ids, rows));
    return "";
  }

 private:
  absl::Status RunWithoutResult(const std::string& verb, const std::vector<int64_t>& ids,
                                const std::vector<float>& rows) {
    if (verb == "open") return Keep(client_.OpenTable("t"));
    if (verb == "create") return Keep(client_.CreateTable({}));
    if (verb == "tables") return client_.ListTables().status();
    if (verb == "namespaces") return client_.ListNamespaces().status();
    if (verb == "prefetch") return client_.Prefetch({{{table_, ids}}});
    if (verb == "update") return client_.Update({{{table_, ids, rows}}}, /*step=*/1);
    if (verb == "load") return client_.Load(table_, {ids, rows});
    if (verb == "drop") return client_.DropTable(table_);
    if (verb == "verify") return client_.VerifyCheckpoint("c").status();
    if (verb == "restore") return client_.Restore("c").status();
    if (verb == "restore-elsewhere") return client_.Restore("c", {.into = "other"}).status();
    return absl::UnimplementedError("the driver has no verb " + verb);
  }

  absl::Status Keep(absl::StatusOr<v1::TableInfo> table) {
    ASSIGN_OR_RETURN(table_, std::move(table));
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Retrieve(const std::vector<int64_t>& ids) const {
    std::vector<int64_t> seen;
    const auto visit = [&](const RowsView& rows) {
      seen.insert(seen.end(), rows.ids.begin(), rows.ids.end());
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(ids.empty() ? client_.Retrieve(table_, std::nullopt, visit)
                                : client_.RetrieveIds(table_, ids, visit));
    return absl::StrJoin(seen, " ");
  }

  const Client client_;
  v1::TableInfo table_;
};

}  // namespace
}  // namespace embank

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) return 2;
  embank::ClientOptions options{.timeout = absl::Seconds(std::stod(argv[2]))};
  if (argc == 5) options.credentials.tls.ca = argv[4];
  if (std::stoi(argv[3]) != 0) {
    options.replica.emplace().set_count(2);
    options.replica->set_reduction(embank::v1::Replica::SUM);
  }
  embank::Driver driver(embank::Client::Connect(argv[1], std::move(options)));
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string verb;
    words >> verb;
    const std::vector<int64_t> ids(std::istream_iterator<int64_t>(words), {});
    const absl::StatusOr<std::string> result = driver.Run(verb, ids);
    std::cout << result.status().raw_code() << ' '
              << result.value_or(std::string(result.status().message())) << '\n'
              << std::flush;
  }
  return 0;
}
