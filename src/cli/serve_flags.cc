#include "src/cli/serve_flags.h"

#include <CLI/CLI.hpp>
#include <array>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "src/cli/flag_file.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

// Leaves alone a flag that the arguments have given.
absl::Status SetFlag(CLI::App& flags, const FlagInFile& flag) {
  CLI::Option* option = flags.get_option_no_throw("--" + flag.name);
  if (option == nullptr || !option->get_configurable())
    return absl::InvalidArgumentError("there is no such setting; see `embank serve --help`");
  if (flag.values.empty()) option->envname("");  // An empty list also comes before the variable.
  if (!option->empty() || flag.values.empty()) return absl::OkStatus();
  try {
    option->add_result(flag.values)->run_callback();
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(error.what());
  }
  return absl::OkStatus();
}

// Sets the flags itself, since CLI11's errors would not tell that a value came from the file.
class FlagFile final : public CLI::ConfigTOML {
 public:
  explicit FlagFile(CLI::App& flags) : flags_(flags) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    const absl::Status status = SetAll(std::string(std::istreambuf_iterator<char>(file), {}));
    if (status.ok()) return {};
    throw CLI::ConfigError(absl::StrCat("--config ", flags_.get_config_ptr()->results().back(),
                                        ": ", status.message()));
  }

 private:
  absl::Status SetAll(const std::string& text) const {
    ASSIGN_OR_RETURN(const std::vector<FlagInFile> found, ParseFlagFile(text));
    for (const FlagInFile& flag : found)
      RETURN_IF_ERROR(Annotate(SetFlag(flags_, flag), flag.Place()));
    return absl::OkStatus();
  }

  CLI::App& flags_;
};

// Adds a flag with two values. `take` is told whether it is the first, which is the default.
void AddChoice(CLI::App& flags, const std::string& name, const std::array<std::string, 2>& values,
               const std::string& help, const std::function<void(bool)>& take) {
  flags
      .add_option_function<std::string>(
          name, [=](const std::string& value) { take(value == values[0]); }, help)
      ->check(CLI::IsMember({values[0], values[1]}))
      ->default_str(values[0]);
}

// The flags of `serve` that make it one of a cluster.
void AddClusterFlags(CLI::App& flags, NodeOptions& node) {
  flags.option_defaults()->group("Cluster");
  CLI::Option* etcd =
      flags.add_option("--etcd", node.etcd.endpoints, "The endpoints of the cluster's etcd")
          ->type_name("HOST:PORT,...")
          ->delimiter(',');
  const auto add = [&](const std::string& name, auto& value, const std::string& type,
                       const std::string& help) {
    return flags.add_option(name, value, help)->type_name(type)->needs(etcd);
  };
  etcd->needs(add("--name", node.name, "NAME", "This server's name, which stays with its disk"));
  add("--cluster", node.cluster, "NAME", "Tells clusters on one etcd apart")->capture_default_str();
  add("--servers", node.servers, "N", "Found the cluster if it is new, and wait for this many")
      ->check(CLI::Range(1, 1000).description(""));
  add("--advertise", node.advertise, "HOST:PORT",
      "Where clients and peers reach this server; by default --listen");
  add("--zone", node.zone, "NAME", "What may fail together with this server, such as its rack");
  add("--lease", node.lease_seconds, "SECONDS",
      "How long after this server's last sign of life its shards move")
      ->check(CLI::Range(2, 3600).description(""))
      ->capture_default_str();
  add("--rebuild-after", node.rebuild_after_seconds, "SECONDS",
      "How long a server may be away before its pieces are rebuilt")
      ->check(CLI::Range(0.0, 1e6).description(""))
      ->capture_default_str();
  add("--rebuild-rate", node.rebuild_bytes_per_second, "SIZE",
      "How much this server rebuilds in a second; 0 sets no limit")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->default_str("64MiB");
  AddChoice(flags, "--standby", {"on", "off"},
            "Whether to keep the files of the shards that would come here if their server died",
            [&](bool on) { node.keeps_standbys = on; });
  add("--etcd-ca", node.etcd.ca_file, "FILE", "Speak TLS to etcd, and trust this authority");
  add("--etcd-cert", node.etcd.cert_file, "FILE", "The certificate to show to etcd");
  add("--etcd-key", node.etcd.key_file, "FILE", "Its key");
  add("--etcd-user", node.etcd.user, "NAME", "Log in to etcd as this user");
  add("--etcd-password-file", node.etcd.password_file, "FILE", "Holds that user's password");
  add("--recover-without", node.recover_without, "NAME,...",
      "Servers that --recover-etcd need not wait for, as they were lost and healed around")
      ->delimiter(',');
  flags
      .add_flag("--recover-etcd", node.recover_etcd,
                "If etcd has lost data, put the catalog back from the servers' drives")
      ->needs(etcd);
}

void AddSecurityFlags(CLI::App& flags, ServerOptions& options) {
  flags.option_defaults()->group("Security");
  flags.add_option("--token-file", options.token_file, "The callers' tokens, each with its role")
      ->type_name("FILE");
  flags.add_option("--tls-cert", options.tls.cert, "Speak TLS, and show this certificate")
      ->type_name("FILE");
  flags.add_option("--tls-key", options.tls.key, "Its key")->type_name("FILE");
  flags.add_option("--tls-ca", options.tls.ca, "The authority for clients and other servers")
      ->type_name("FILE");
  AddChoice(flags, "--client-certs", {"require", "ignore"},
            "With --tls-ca, whether callers must show a certificate",
            [&](bool required) { options.client_certs = required; });
  flags.add_flag("--insecure", options.insecure,
                 "Allow addresses beyond loopback without both tokens and TLS");
}

// Has each flag that is not given come from its variable of the environment.
void NameVariables(CLI::App& flags) {
  for (CLI::Option* option : flags.get_options()) {
    if (option == flags.get_help_ptr()) continue;
    option->envname(
        "EMBANK_SERVE_" +
        absl::StrReplaceAll(absl::AsciiStrToUpper(option->get_lnames().front()), {{"-", "_"}}));
  }
}

}  // namespace

void AddServeFlags(CLI::App& serve, ServeFlags& all) {
  ServerOptions& options = all.server;
  serve
      .add_option("--data", options.data,
                  "The folder for working copies; with no --drive, also for the store")
      ->type_name("DIR")
      ->required();
  serve.add_option("--drive", options.drives, "A folder on a disk of its own; may be repeated")
      ->type_name("DIR");
  serve.add_option("--parity", options.parity, kParityHelp)->type_name("M");
  serve.add_option("--listen", options.listen, "Address for calls; port 0 picks a free one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  serve
      .add_option("--metrics", options.metrics,
                  "Address for the status page, /metrics, /healthz, /readyz and /settledz")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  serve
      .add_option("--shards", options.shards,
                  "Shards in each new namespace; by default 8, or 4 for each server")
      ->type_name("N");
  serve.add_option("--memory", options.memory_bytes, "Memory to stay within, such as 512MiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE")
      ->default_str("2GiB");
  AddChoice(serve, "--sync", {"always", "interval"},
            "Sync the journal before each acknowledgement, or within a second",
            [&](bool always) { options.sync_always = always; });
  AddChoice(serve, "--create", {"if-missing", "never"},
            "Whether an empty folder becomes a new store",
            [&](bool if_missing) { options.create_if_missing = if_missing; });
  AddChoice(serve, "--lane", {"on", "off"},
            "Whether callers may use the direct lane, which is faster than gRPC",
            [&](bool on) { options.lane = on; });
  AddChoice(serve, "--log-format", {"text", "json"}, "The form of the lines on standard error",
            [&](bool text) { all.json_logs = !text; });
  serve
      .add_option("--drive-timeout", options.drive_timeout_seconds,
                  "How long a drive may lag behind the others before it is left out")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.01, 3600.0).description(""))
      ->capture_default_str();
  serve
      .add_option("--scrub-rate", options.scrub_bytes_per_second,
                  "How much a scrub reads in a second, from all drives together; 0 turns it off")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE")
      ->default_str("16MiB");
  serve
      .add_option("--scrub-interval", options.scrub_interval_seconds,
                  "How long after the start of a scrub the next one starts")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 1e9).description(""))
      ->capture_default_str();
  serve.add_flag("--accept-lost-tail", options.accept_lost_tail,
                 "Start even if more drives than the parity have lost unsynced updates");
  serve.add_flag("--allow-shared-disks", options.allow_shared_disks,
                 "Let drives that had disks of their own stay on the disks that they are on now");
  serve.add_flag("--stop-on-eof", all.stop_on_eof,
                 "Stop when standard input ends, so as not to outlive a parent process");
  AddSecurityFlags(serve, options);
  AddClusterFlags(serve, options.node);
  NameVariables(serve);
  serve.option_defaults()->group("Options");
  serve.set_config("--config", "", "Flags as `name = value` lines; arguments come before them")
      ->type_name("FILE");
  serve.config_formatter(std::make_shared<FlagFile>(serve));
  serve.footer("Flags that are given nowhere else come from the variables named above.");
}

}  // namespace embank::cli
