#include "src/server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <optional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "src/cluster/node.h"
#include "src/monitoring/metrics.h"
#include "src/monitoring/pages.h"
#include "src/server/call.h"
#include "src/server/lane_service.h"
#include "src/server/listen_address.h"
#include "src/server/peer_service.h"
#include "src/server/port.h"
#include "src/server/server_state.h"
#include "src/server/service.h"
#include "src/store/data_folder.h"
#include "src/table/limits.h"
#include "src/transport/channel.h"
#include "storage/base/clock.h"
#include "storage/base/log.h"
#include "storage/base/status.h"
#include "storage/drive/folder_drive.h"

namespace embank {
namespace {

using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

constexpr int kMostThreads = 1024;
constexpr size_t kLeastConnections = 1024;
constexpr uint64_t kBytesPerFurtherConnection = 2 * kMiB;
// A connection keeps its buffer for receiving, which would otherwise grow to 4 MiB.
constexpr int kReceivingBytes = 64 << 10;
constexpr absl::Duration kLongestHandover = absl::Seconds(60);
constexpr absl::Duration kShutdownGrace = absl::Seconds(10);
constexpr absl::Duration kTimeForAnswers = absl::Milliseconds(100);

absl::StatusOr<ListenAddress> CheckAddress(absl::string_view flag, const std::string& text,
                                           const ServerOptions& options) {
  absl::StatusOr<ListenAddress> address = ListenAddress::Parse(text);
  RETURN_IF_ERROR(Annotate(address.status(), flag));
  const bool secured = !options.token_file.empty() && !options.tls.cert.empty();
  if (address->is_loopback || secured || options.insecure) return address;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s %s is open to other machines; give --token-file, --tls-cert and --tls-key, listen on "
      "127.0.0.1, or pass --insecure on a network that you trust",
      flag, text));
}

absl::Status CheckTls(const ServerOptions& options) {
  RETURN_IF_ERROR(options.tls.Check());
  if (options.tls.cert.empty() && !options.tls.ca.empty())
    return absl::InvalidArgumentError("--tls-ca needs --tls-cert and --tls-key; give all three");
  if (!options.tls.cert.empty() && options.tls.ca.empty() && options.in_cluster()) {
    return absl::InvalidArgumentError(
        "the servers of a cluster check each other's certificates; give --tls-ca");
  }
  return absl::OkStatus();
}

// Reflection's streams ask for no token, and each may hold a thread for good.
class WithoutReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins, [](const auto& plugin) {
      return plugin->name() == grpc::reflection::ProtoServerReflectionPlugin().name();
    });
  }
};

class RunningServer final : public Server {
 public:
  RunningServer(const MemoryPlan& memory, Authorizer authorizer)
      : state_(memory, std::move(authorizer)) {}

  absl::Status Start(const ServerOptions& options) {
    ASSIGN_OR_RETURN(const auto listen, CheckAddress("--listen", options.listen, options));
    ASSIGN_OR_RETURN(const auto metrics, CheckAddress("--metrics", options.metrics, options));
    const bool in_cluster = options.in_cluster();
    if (in_cluster) peer_service_ = NewPeerService(state_);
    RETURN_IF_ERROR(Listen(listen, options));
    RETURN_IF_ERROR(StartHttp(metrics));

    ASSIGN_OR_RETURN(DataFolder folder, DataFolder::Open(options.data, options.drives));
    ASSIGN_OR_RETURN(Store * store, in_cluster
                                        ? JoinCluster(options, folder_.emplace(std::move(folder)))
                                        : OpenStore(options, folder_.emplace(std::move(folder))));
    state_.Publish(*store);
    grpc_->GetHealthCheckService()->SetServingStatus(true);
    LogInfo(absl::StrFormat("ready after %.1f s, with %d shards",
                            absl::ToDoubleSeconds(Now() - state_.started), store->shards().size()));
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }
  std::string metrics_address() const override { return metrics_address_; }

  absl::Status Stop() override {
    if (node_) {
      LogInfo("handing the shards over");
      node_->HandOver(kLongestHandover);
    }
    LogInfo("finishing the calls in flight");
    state_.stopping = true;
    port_.reset();
    grpc_->GetHealthCheckService()->Shutdown();
    // gRPC itself would also wait for idle clients, which take seconds to notice.
    for (const absl::Time end = Now() + kShutdownGrace; state_.calls_in_flight > 0 && Now() < end;)
      Sleep(absl::Milliseconds(5));
    grpc_->Shutdown(absl::ToChronoTime(Now() + kTimeForAnswers));
    lane_.reset();
    if (node_) {
      node_->Leave();
    } else {
      RETURN_IF_ERROR(store_->Shutdown());
    }
    LogInfo("stopped");
    return absl::OkStatus();
  }

 private:
  StoreOptions StoreOptionsOf(const ServerOptions& options, const DataFolder& folder) const {
    return {.work_folder = folder.work_path(),
            .shards = options.shards,
            .memory = state_.plan,
            .sync = options.sync_always ? SyncMode::kAlways : SyncMode::kInterval,
            .healer = {.scrub_bytes_per_second = options.scrub_bytes_per_second,
                       .scrub_interval = absl::Seconds(options.scrub_interval_seconds)},
            .accept_lost_tail = options.accept_lost_tail};
  }

  absl::StatusOr<Store*> OpenStore(const ServerOptions& options, DataFolder& folder) {
    std::vector<std::shared_ptr<Drive>> drives;
    for (const std::string& path : folder.drive_paths()) drives.push_back(NewFolderDrive(path));
    LogInfo(absl::StrCat("opening the store in ", absl::StrJoin(folder.drive_paths(), ", ")));
    ASSIGN_OR_RETURN(const uint32_t boot, ThisBoot());
    ASSIGN_OR_RETURN(
        storage_,
        Storage::Open(drives,
                      {.assembly = {.parity = options.parity,
                                    .may_format = folder.MayFormat(options.create_if_missing),
                                    .make_folders = options.create_if_missing,
                                    .allow_shared_disks = options.allow_shared_disks},
                       .drive_timeout = absl::Seconds(options.drive_timeout_seconds),
                       .boot = boot}));
    RETURN_IF_ERROR(folder.Make());
    ASSIGN_OR_RETURN(store_, Store::Open(*storage_, StoreOptionsOf(options, folder)));
    return store_.get();
  }

  absl::StatusOr<Store*> JoinCluster(const ServerOptions& options, DataFolder& folder) {
    if (options.drives.size() > 1) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%d drives were given, and a server of a cluster has one; run a server "
                          "for each, all with the same --zone",
                          options.drives.size()));
    }
    NodeOptions node = options.node;
    if (node.advertise.empty()) node.advertise = address_;
    if (node.advertise.starts_with("0.0.0.0:") || node.advertise.starts_with("[::]:") ||
        node.advertise.find(':') == std::string::npos) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the others cannot reach this server at %s; give --advertise HOST:PORT", node.advertise));
    }
    node.parity = options.parity;
    node.credentials = {[authorizer = state_.authorizer] { return authorizer.PeerToken(); },
                        options.tls};
    node.may_found = options.create_if_missing;
    node.allow_shared_disks = options.allow_shared_disks;
    node.drive_timeout = absl::Seconds(options.drive_timeout_seconds);
    RETURN_IF_ERROR(folder.Make());
    ASSIGN_OR_RETURN(node_, Node::Join(std::move(node), NewFolderDrive(folder.drive_paths()[0]),
                                       StoreOptionsOf(options, folder)));
    state_.node = node_.get();
    return &node_->store();
  }

  absl::Status Listen(const ListenAddress& listen, const ServerOptions& options) {
    ASSIGN_OR_RETURN(port_, Port::Bind(listen));
    address_ = listen.WithPort(port_->number());
    TlsFiles tls = options.tls;
    if (!options.client_certs) tls.ca.clear();
    RETURN_IF_ERROR(StartGrpc(options, tls));
    if (options.lane) lane_.emplace(state_, metrics_, tls);
    port_->Start([this](int fd) { lane_ ? lane_->Take(fd) : void(close(fd)); },
                 [this, listener = port_->fd()](int fd) {
                   Acceptor::NewConnectionParameters connection{listener, fd};
                   acceptor_->HandleNewConnection(&connection);
                 },
                 kLeastConnections + state_.plan.total_bytes / kBytesPerFurtherConnection,
                 state_.refused_connections);
    return absl::OkStatus();
  }

  absl::Status StartGrpc(const ServerOptions& options, const TlsFiles& tls) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    if (!options.token_file.empty()) builder.SetOption(std::make_unique<WithoutReflection>());
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        ServerCredentialsOf(tls));
    builder.RegisterService(service_.get());
    if (peer_service_) builder.RegisterService(peer_service_.get());
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMostThreads));
    builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, kReceivingBytes);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kUnadmittedBytesPerCall);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
    // Pings find callers that died in mid-call, whose memory would otherwise stay reserved.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    grpc_ = builder.BuildAndStart();
    if (!grpc_) return absl::InternalError("gRPC has not started; see the lines above");
    grpc_->GetHealthCheckService()->SetServingStatus(ServiceName(), false);
    grpc_->GetHealthCheckService()->SetServingStatus(false);
    return absl::OkStatus();
  }

  absl::Status StartHttp(const ListenAddress& listen) {
    ASSIGN_OR_RETURN(http_, HttpServer::Start(listen.ToString(), PagesOf(state_, metrics_)));
    metrics_address_ = listen.WithPort(http_->port());
    return absl::OkStatus();
  }

  // Each member uses only those above it.
  std::optional<DataFolder> folder_;
  std::unique_ptr<Storage> storage_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Node> node_;  // Has both of its own.
  ServerState state_;
  Metrics metrics_{state_, MethodNames()};
  const std::unique_ptr<grpc::Service> service_ = NewService(state_, metrics_);
  std::unique_ptr<grpc::Service> peer_service_;
  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<grpc::Server> grpc_;
  std::optional<LaneService> lane_;
  std::unique_ptr<Port> port_;
  std::unique_ptr<HttpServer> http_;
  std::string address_;
  std::string metrics_address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  if (options.memory_bytes < kLeastMemoryBytes) {
    return absl::InvalidArgumentError(absl::StrFormat("--memory is %s; give at least %s",
                                                      HumanBytes(options.memory_bytes),
                                                      HumanBytes(kLeastMemoryBytes)));
  }
  if (const uint32_t shards = options.shards.value_or(1); shards < 1 || shards > kMaxShards) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--shards is %d; give a number from 1 to %d", shards, kMaxShards));
  }
  RETURN_IF_ERROR(CheckTls(options));
  ASSIGN_OR_RETURN(Authorizer authorizer,
                   Authorizer::Open(options.token_file, options.in_cluster()));
  auto server =
      std::make_unique<RunningServer>(MemoryPlan::For(options.memory_bytes), std::move(authorizer));
  RETURN_IF_ERROR(server->Start(options));
  return server;
}

}  // namespace embank
