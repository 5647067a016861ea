// The `embank` command: its arguments and its exit status.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>

#include "src/cli/commands.h"
#include "src/cli/destinations.h"
#include "src/cli/flag_checks.h"
#include "src/cli/serve_flags.h"
#include "src/cli/transfer_flags.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

struct Arguments {
  Common common;
  std::string token_file;
  TlsFiles tls;
  ServeFlags serve;
  TableFlags table;
  EvictFlags evict;
  FollowFlags follow;
  CheckpointFlags checkpoint;
  TransferFlags transfer;
  std::string name;
  std::string new_name;
  int64_t rows = 0;
  bool check = false;
  bool wait = false;
  int parity = 0;
  bool forget = false;
  std::function<absl::Status()> action;
};

// Has the flags of a verb that are not given come from the environment.
void NameClientVariables(CLI::App& verb) {
  verb.get_option("--server")->envname("EMBANK_SERVER");
  verb.get_option("--token-file")->envname("EMBANK_TOKEN_FILE");
  verb.get_option("--tls-ca")->envname("EMBANK_TLS_CA");
  verb.get_option("--tls-cert")->envname("EMBANK_TLS_CERT");
  verb.get_option("--tls-key")->envname("EMBANK_TLS_KEY");
}

// Adds a verb that talks to a server.
CLI::App& AddVerb(CLI::App& parent, Arguments& args, const std::string& name,
                  const std::string& help, const std::function<absl::Status()>& action) {
  Common& common = args.common;
  CLI::App& verb = *parent.add_subcommand(name, help);
  verb.add_option("--server", common.server,
                  "The server to ask, or several with commas between them")
      ->type_name("HOST:PORT")
      ->check([](const std::string& server) {
        return std::string(server.empty() ? "it is empty; give HOST:PORT" : "");
      })
      ->capture_default_str();
  verb.add_option("--namespace", common.namespace_name, "The namespace of the tables")
      ->type_name("NAME")
      ->capture_default_str();
  verb.add_option("--timeout", common.timeout_seconds, "How long to keep trying")
      ->type_name("SECONDS")
      ->check(CLI::PositiveNumber.description(""))
      ->capture_default_str();
  const auto add_file = [&](const char* flag, std::string& path, const char* about) {
    verb.add_option(flag, path, about)->type_name("FILE");
  };
  add_file("--token-file", args.token_file, "Show the first token in it");
  add_file("--tls-ca", args.tls.ca, "Speak TLS, and trust this authority");
  add_file("--tls-cert", args.tls.cert, "The certificate to show");
  add_file("--tls-key", args.tls.key, "Its key");
  verb.add_flag("--json", common.json, "Print JSON");
  // CLI11 reads the variables of all verbs, and all write to `args`. So only the chosen verb may
  // have any, or those of the others would overwrite its flags.
  verb.preparse_callback([&verb](size_t /*arguments*/) { NameClientVariables(verb); });
  verb.callback([&args, action] {
    args.action = [&args, action] {
      ASSIGN_OR_RETURN(args.common.credentials, LoadCredentials(args.token_file, args.tls));
      return action();
    };
  });
  return verb;
}

void AddDrop(CLI::App& parent, Arguments& args, const std::string& help,
             absl::Status (*drop)(const Common&, const std::string&)) {
  CLI::App& verb =
      AddVerb(parent, args, "drop", help, [&args, drop] { return drop(args.common, args.name); });
  verb.add_option("NAME", args.name)->required();
  verb.add_flag("--yes", args.common.yes, "Do not ask first");
}

void AddCreateTable(CLI::App& parent, Arguments& args) {
  TableFlags& flags = args.table;
  CLI::App& create = AddVerb(parent, args, "create", "Create a table",
                             [&] { return CreateTable(args.common, args.table); });
  create.add_option("NAME", flags.name)->required();
  create.add_option("--dim", flags.dim, "Floats in a row")->required();
  create.add_option("--vocabulary-size", flags.vocabulary_size,
                    "Ids run from 0 to this less one; without it, any int64 is an id");
  create.add_option("--optimizer", flags.optimizer, "The update rule")
      ->transform(CLI::IsMember(
          {"sgd", "adagrad", "ftrl", "adam", "momentum", "adagrad-momentum", "rowwise-adagrad"},
          CLI::ignore_case))
      ->capture_default_str();
  create.add_option("--initializer", flags.initializer, "The values of new rows")
      ->transform(CLI::IsMember({"zeros", "constant", "uniform", "normal", "truncated-normal"},
                                CLI::ignore_case))
      ->capture_default_str();
  create.add_option("--storage", flags.storage, "The type in which weights are kept")
      ->transform(CLI::IsMember({"float32", "bfloat16", "float16"}, CLI::ignore_case))
      ->capture_default_str();
  create.add_option("--if-exists", flags.if_exists, "What to do about a table of that name")
      ->check(CLI::IsMember({"open", "fail", "replace"}))
      ->capture_default_str();
  create.add_flag("--yes", args.common.yes, "Do not ask first");
  create.add_option("--seed", flags.seed, "The initializer's seed; by default from the name");
  create.add_option("--admit-after", flags.admit_after, "Give an id a row at its Nth occurrence")
      ->type_name("N");
  for (const SettingFlag& setting : SettingFlags()) {
    const std::string name = setting.name;
    if (setting.most_values == 0) {
      create.add_flag_callback(
          "--" + name, [&flags, name] { flags.settings[name] = {1}; }, setting.help);
      continue;
    }
    create
        .add_option_function<std::vector<float>>(
            "--" + name,
            [&flags, name](const std::vector<float>& values) { flags.settings[name] = values; },
            setting.help)
        ->expected(1, setting.most_values)
        ->allow_extra_args(setting.most_values > 1);
  }
}

void AddEvictions(CLI::App& parent, Arguments& args) {
  EvictFlags& flags = args.evict;
  CLI::App& evict = AddVerb(parent, args, "evict", "Remove some rows, or those no longer updated",
                            [&] { return EvictRows(args.common, args.evict); });
  CLI::App& purge =
      AddVerb(parent, args, "purge", "Remove some rows from every file of the live store",
              [&] { return PurgeRows(args.common, args.evict); });
  for (CLI::App* verb : {&evict, &purge}) {
    verb->add_option("NAME", flags.name)->required();
    verb->add_option("--ids", flags.ids, "The ids, one on each line")
        ->type_name("FILE")
        ->required(verb == &purge);
    verb->add_flag("--text-tokens", flags.text_tokens, "Hash the lines, as string keys")
        ->needs("--ids");
    verb->add_flag("--yes", args.common.yes, "Do not ask first");
  }
  evict.add_option("--before-step", flags.before_step, "Those last updated before this step")
      ->type_name("S");
  evict
      .add_option("--history-steps", flags.history_steps,
                  "How long evicted ids are remembered, for readers of changes")
      ->type_name("N")
      ->default_str("100000");
}

void AddAlterations(CLI::App& parent, Arguments& args) {
  CLI::App& rename = AddVerb(parent, args, "rename", "Give a table another name",
                             [&] { return RenameTable(args.common, args.name, args.new_name); });
  rename.add_option("NAME", args.name)->required();
  rename.add_option("NEW", args.new_name)->required();
  CLI::App& resize = AddVerb(parent, args, "resize", "Enlarge a table's vocabulary",
                             [&] { return ResizeTable(args.common, args.name, args.rows); });
  resize.add_option("NAME", args.name)->required();
  resize.add_option("ROWS", args.rows, "The new vocabulary size")->required();
}

void AddFollow(CLI::App& app, Arguments& args) {
  FollowFlags& flags = args.follow;
  CLI::App& follow = AddVerb(app, args, "follow",
                             "Keep tables equal to those of another server or namespace", [&] {
                               if (flags.token_file.empty()) flags.token_file = args.token_file;
                               if (flags.tls.ca.empty()) flags.tls = args.tls;
                               return Follow(args.common, flags);
                             });
  follow.add_option("--from", flags.from, "The source's servers, with commas between them")
      ->type_name("HOST:PORT")
      ->check([](const std::string& from) {
        return std::string(from.empty() ? "it is empty; give HOST:PORT" : "");
      })
      ->required();
  follow
      .add_option("--from-namespace", flags.namespace_name,
                  "The source's namespace; by default --namespace")
      ->type_name("NAME");
  const auto add_file = [&](const char* flag, std::string& path) {
    return follow.add_option(flag, path, "For the source, if it differs from the target's")
        ->type_name("FILE");
  };
  add_file("--from-token-file", flags.token_file);
  add_file("--from-tls-ca", flags.tls.ca);
  add_file("--from-tls-cert", flags.tls.cert)->needs("--from-tls-ca");
  add_file("--from-tls-key", flags.tls.key)->needs("--from-tls-ca");
  follow.add_option("--table", flags.tables, "A table to follow; may be repeated. By default all")
      ->type_name("NAME")
      ->allow_extra_args(false);
  follow.add_flag("--weights-only", flags.weights_only, "Leave the optimizer's slots out");
  follow.add_option("--interval", flags.interval_seconds, "How often to ask for changes")
      ->type_name("SECONDS")
      ->check(CLI::PositiveNumber.description(""))
      ->capture_default_str();
  follow.add_flag("--once", flags.once, "Catch up once, and end");
  follow.add_option("--metrics", flags.metrics, "Where to serve /metrics")->type_name("HOST:PORT");
}

void AddCheckpointVerbs(CLI::App& app, Arguments& args) {
  CheckpointFlags& flags = args.checkpoint;
  CLI::App& parent = *app.add_subcommand("checkpoint", "Keep and restore states of a namespace");
  parent.require_subcommand(1);
  const auto add = [&](const std::string& name, const std::string& help,
                       absl::Status (*run)(const Common&, const CheckpointFlags&)) -> CLI::App& {
    return AddVerb(parent, args, name, help,
                   [&args, run] { return run(args.common, args.checkpoint); });
  };
  CLI::App& create =
      add("create", "Store the present state, while training goes on", CreateCheckpoint);
  create.add_option("--metadata", flags.metadata, "A note to keep with it; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  create.add_flag("--overwrite", flags.overwrite, "Replace a checkpoint of that name");
  create.add_option("--file", flags.files, "A file of the job to keep with it; may be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  CLI::App& file =
      add("file", "Write one of a checkpoint's job files to standard output", PrintJobFile);
  CLI::App& list = add("list", "List the checkpoints, oldest first", ListCheckpoints);
  CLI::App& verify = add("verify", "Read every byte of a checkpoint", VerifyCheckpoint);
  CLI::App& erase = add("delete", "Delete a checkpoint", DeleteCheckpoint);
  CLI::App& prune = add("prune", "Delete all but the newest checkpoints", PruneCheckpoints);
  prune.add_option("--keep", flags.keep, "How many to keep")
      ->check(CLI::NonNegativeNumber.description(""))
      ->required();
  prune.add_option("--prefix", flags.prefix, "Consider only names that start with this");
  prune.add_flag("--dry-run", flags.dry_run, "Only list what would be deleted");
  CLI::App& restore =
      add("restore", "Replace a namespace's tables with a checkpoint's", RestoreCheckpoint);
  restore.add_option("--into", flags.into, "Another namespace to replace or create");
  restore.add_option("--shards", flags.shards, "Another number of shards");
  CLI::App& copy = add("copy", "Copy a checkpoint to folders or buckets",
                       [](const Common& common, const CheckpointFlags& given) {
                         RETURN_IF_ERROR(CheckCopyDestinations(given, common.yes));
                         return CopyCheckpoint(common, given);
                       });
  copy.add_option("--to", flags.locations, "Folders, or s3:// or gs:// URLs; each takes one piece")
      ->type_name("LOCATION")
      ->required();
  copy.add_option("--parity", flags.parity, kParityHelp)->type_name("M");
  for (CLI::App* verb : {&list, &verify, &erase, &prune, &restore}) {
    verb->add_option("--from", flags.locations, "Work on the copies in these locations")
        ->type_name("LOCATION");
  }
  for (CLI::App* verb : {&create, &file, &verify, &erase, &restore, &copy})
    verb->add_option("NAME", flags.name)->required();
  file.add_option("FILENAME", flags.files)->expected(1)->allow_extra_args(false)->required();
  for (CLI::App* verb : {&erase, &prune, &restore, &copy})
    verb->add_flag("--yes", args.common.yes, "Do not ask first");
}

void AddTransferVerbs(CLI::App& app, Arguments& args) {
  const auto add = [&](const char* name, const char* help) -> CLI::App& {
    return AddVerb(app, args, name, help, [&app, &args, name] {
      return RunTransfer(*app.get_subcommand(name), args.common, args.token_file, args.transfer);
    });
  };
  CLI::App& in = add("import", "Load a table from a file");
  AddTransferFlags(in, add("export", "Write tables to a file"), args.common, args.transfer);
}

void AddClientVerbs(CLI::App& app, Arguments& args) {
  AddVerb(app, args, "status", "Show a server's memory, drives and shards", [&] {
    return ShowStatus(args.common, args.check);
  }).add_flag("--check", args.check, "Fail until redundancy is full and all is well");
  AddVerb(app, args, "heal", "Read every piece, and rebuild those that are missing or damaged",
          [&] { return Heal(args.common, args.wait); })
      .add_flag("--wait", args.wait, "Show the progress, and fail unless redundancy ends up full");

  CLI::App& parity = AddVerb(app, args, "parity", "Change how many drives or servers may be lost",
                             [&] { return SetParity(args.common, args.parity, args.wait); });
  parity.add_option("M", args.parity, "The new parity")->required();
  parity.add_flag("--wait", args.wait, "Show the progress until all files have it");

  CLI::App& drain =
      AddVerb(app, args, "drain",
              "Move a server's shards and pieces away, and wait until it can be switched off",
              [&] { return Drain(args.common, args.name, args.forget); });
  drain.add_option("NAME", args.name, "The server's --name")->required();
  drain.add_flag("--forget", args.forget,
                 "Strike a drained server that is switched off from the list");
  AddVerb(app, args, "undrain", "Let a server have shards and pieces again",
          [&] { return Undrain(args.common, args.name); })
      .add_option("NAME", args.name, "The server's --name")
      ->required();

  CLI::App& spaces = *app.add_subcommand("namespace", "List or drop namespaces");
  spaces.require_subcommand(1);
  AddVerb(spaces, args, "list", "List the namespaces", [&] { return ListNamespaces(args.common); });
  AddDrop(spaces, args, "Destroy a namespace with all its tables and checkpoints", DropNamespace);

  CLI::App& tables = *app.add_subcommand("table", "List, show, create, change or drop tables");
  tables.require_subcommand(1);
  AddVerb(tables, args, "list", "List the tables", [&] { return ListTables(args.common); });
  AddVerb(tables, args, "show", "Show a table's definition and state",
          [&] { return ShowTable(args.common, args.name); })
      .add_option("NAME", args.name)
      ->required();
  AddCreateTable(tables, args);
  AddAlterations(tables, args);
  AddEvictions(tables, args);
  AddDrop(tables, args, "Destroy a table", DropTable);
}

int Main(int argc, char** argv) {
  CLI::App app("A durable parameter server for embedding tables.", "embank");
  app.set_version_flag("--version", "embank " EMBANK_VERSION);
  app.require_subcommand(0, 1);
  Arguments args;
  app.add_subcommand("serve", "Run a server");
  AddClientVerbs(app, args);
  AddCheckpointVerbs(app, args);
  AddTransferVerbs(app, args);
  AddFollow(app, args);
  // CLI11 reads a file of flags only for a command that stands alone.
  CLI::App serve("Run a server.", "embank serve");
  AddServeFlags(serve, args.serve);
  serve.callback([&] { args.action = [&] { return Serve(args.serve); }; });
  RefuseControlCharacters(serve);
  const int serves = argc > 1 && absl::string_view(argv[1]) == "serve" ? 1 : 0;
  CLI::App& chosen = serves == 1 ? serve : app;
  RefuseUrls(chosen);
  try {
    chosen.parse(ArgumentsToParse({argv + std::min(argc, 1 + serves), argv + argc}));
  } catch (const CLI::ParseError& error) {
    return chosen.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (!args.action) {
    std::cerr << app.help();
    return kWrongUsage;
  }
  const absl::Status status = args.action();
  if (status.ok()) return 0;
  std::cerr << "embank: " << status.message() << '\n';
  return absl::IsInvalidArgument(status) ? kWrongUsage : kFailed;
}

}  // namespace
}  // namespace embank::cli

int main(int argc, char** argv) {
  // Debian's abseil otherwise records the order of all locks, under one lock of its own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  try {
    return embank::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "embank: " << error.what() << '\n';
    return embank::cli::kFailed;
  }
}
