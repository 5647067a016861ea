// The `embank` command: its arguments and its exit status.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>

#include "src/cli/commands.h"
#include "src/cli/destinations.h"
#include "src/cli/flag_checks.h"
#include "src/cli/serve_flags.h"
#include "src/cli/transfer.h"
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
  CheckpointFlags checkpoint;
  TransferFlags transfer;
  std::string name;
  bool check = false;
  bool wait = false;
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

void AddEvict(CLI::App& parent, Arguments& args) {
  EvictFlags& flags = args.evict;
  CLI::App& evict = AddVerb(parent, args, "evict", "Remove the rows that are no longer updated",
                            [&] { return EvictRows(args.common, args.evict); });
  evict.add_option("NAME", flags.name)->required();
  evict.add_option("--before-step", flags.before_step, "Those last updated before this step")
      ->type_name("S")
      ->required();
  evict
      .add_option("--history-steps", flags.history_steps,
                  "How long evicted ids are remembered, for export --since-step")
      ->type_name("N")
      ->default_str("100000");
  evict.add_flag("--yes", args.common.yes, "Do not ask first");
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
  CLI::App& copy = add("copy", "Copy a checkpoint to folders or S3",
                       [](const Common& common, const CheckpointFlags& given) {
                         RETURN_IF_ERROR(CheckCopyDestinations(given, common.yes));
                         return CopyCheckpoint(common, given);
                       });
  copy.add_option("--to", flags.locations, "Folders or s3://bucket/prefix; each takes one piece")
      ->type_name("LOCATION")
      ->required();
  copy.add_option("--parity", flags.parity, kParityHelp)->type_name("M");
  for (CLI::App* verb : {&list, &verify, &erase, &prune, &restore}) {
    verb->add_option("--from", flags.locations, "Work on the copies in these locations")
        ->type_name("LOCATION");
  }
  for (CLI::App* verb : {&create, &verify, &erase, &restore, &copy})
    verb->add_option("NAME", flags.name)->required();
  for (CLI::App* verb : {&erase, &prune, &restore, &copy})
    verb->add_flag("--yes", args.common.yes, "Do not ask first");
}

void AddTransferVerbs(CLI::App& app, Arguments& args) {
  TransferFlags& flags = args.transfer;
  CLI::App& in = AddVerb(app, args, "import", "Load a table from a file",
                         [&] { return (flags.list ? ListFile : Import)(args.common, flags); });
  CLI::App& out = AddVerb(app, args, "export", "Write a table to a file",
                          [&] { return Export(args.common, flags); });
  in.add_option("--table", flags.table, "The table; created if it is missing")->type_name("NAME");
  out.add_option("--table", flags.table, "The table")->type_name("NAME")->required();
  for (CLI::App* verb : {&in, &out}) {
    verb->add_option("FILE", flags.file,
                     "A TensorFlow checkpoint, .safetensors, .npy, or word vectors as .vec or .txt")
        ->required();
    verb->add_option("--tensor", flags.tensor, "The key of the weights")->type_name("KEY");
    verb->add_option("--slot", flags.slots, "The key of a slot; may be repeated")
        ->type_name("NAME=KEY")
        ->allow_extra_args(false);
    verb->add_option("--ids", flags.ids, "The key of the rows' ids")->type_name("KEY");
    verb->add_flag("--weights-only", flags.weights_only, "Leave the optimizer's slots out")
        ->excludes("--slot");
    verb->add_flag("--yes", args.common.yes, "Do not ask first");
  }
  in.add_flag("--list", flags.list, "Only list the file's tensors")->excludes("--table");
  in.add_flag("--merge", flags.merge,
              "Keep the table's rows that the file lacks, unless it has them as evicted");
  in.add_flag("--replace", flags.replace, "Discard the table's rows")->excludes("--merge");
  in.add_flag("--integer-tokens", flags.integer_tokens, "Text: take tokens as ids, unhashed");
  out.add_option("--dtype", flags.dtype, "The type of the weights; only float32 keeps the slots")
      ->check(CLI::IsMember({"float32", "bfloat16", "float16", "int8"}))
      ->capture_default_str();
  out.add_option("--shards", flags.shards, "Split the rows over this many files")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""));
  out.add_option("--tokens", flags.tokens, "Text: write the rows of these tokens, one on a line")
      ->type_name("FILE");
  out.add_option("--since-step", flags.since_step,
                 "Only the rows changed in or after this step, and the ids evicted then")
      ->type_name("S")
      ->excludes("--shards");
}

void AddClientVerbs(CLI::App& app, Arguments& args) {
  AddVerb(app, args, "status", "Show a server's memory, drives and shards", [&] {
    return ShowStatus(args.common, args.check);
  }).add_flag("--check", args.check, "Fail until redundancy is full and all is well");
  AddVerb(app, args, "heal", "Read every piece, and rebuild those that are missing or damaged",
          [&] { return Heal(args.common, args.wait); })
      .add_flag("--wait", args.wait, "Show the progress, and fail unless redundancy ends up full");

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

  CLI::App& tables = *app.add_subcommand("table", "List, show, create, thin out or drop tables");
  tables.require_subcommand(1);
  AddVerb(tables, args, "list", "List the tables", [&] { return ListTables(args.common); });
  AddVerb(tables, args, "show", "Show a table's definition and state",
          [&] { return ShowTable(args.common, args.name); })
      .add_option("NAME", args.name)
      ->required();
  AddCreateTable(tables, args);
  AddEvict(tables, args);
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
