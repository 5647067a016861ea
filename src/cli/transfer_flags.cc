#include "src/cli/transfer_flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "src/cli/hand_over.h"
#include "src/formats/python_formats.h"
#include "storage/base/status.h"

namespace embank::cli {
namespace {

constexpr char kPythonGroup[] = "For the Python package's formats";
// These reach the Python package as variables.
constexpr absl::string_view kConnectionFlags[] = {
    "--server", "--namespace", "--timeout", "--token-file", "--tls-ca", "--tls-cert", "--tls-key"};

using GivenFlags = std::vector<std::pair<const CLI::Option*, std::string>>;

// With their values, in the user's order.
GivenFlags FlagsInOrder(const CLI::App& verb) {
  GivenFlags given;
  std::map<const CLI::Option*, size_t> seen;
  for (const CLI::Option* option : verb.parse_order()) {
    if (option->nonpositional()) given.emplace_back(option, option->results().at(seen[option]++));
  }
  return given;
}

std::vector<std::string> FlagsForPython(const GivenFlags& given) {
  std::vector<std::string> flags;
  for (const auto& [option, value] : given) {
    const std::string name = option->get_name();
    if (std::ranges::count(kConnectionFlags, name) > 0) continue;
    if (option->get_expected_max() > 0) {
      flags.push_back(absl::StrCat(name, "=", value));
    } else if (option->as<bool>()) {
      flags.push_back(name);
    }
  }
  return flags;
}

// A key belongs to the --table before it, or else to the first.
absl::StatusOr<std::vector<TableKeys>> TablesOf(const GivenFlags& given) {
  std::vector<TableKeys> tables(1);
  bool named = false;
  for (const auto& [option, value] : given) {
    const std::string name = option->get_name();
    if (name == "--table") {
      if (std::exchange(named, true)) tables.emplace_back();
      tables.back().name = value;
    } else if (name == "--tensor" || name == "--ids" || name == "--slot") {
      RETURN_IF_ERROR(AddKey(name, value, tables.back().keys));
    }
  }
  return tables;
}

void AddSharedFlags(CLI::App& verb, Common& common, TransferFlags& flags) {
  verb.add_option("--tensor", "The key of the weights")->type_name("KEY")->take_all();
  verb.add_option("--slot", "The key of a slot; may be repeated")
      ->type_name("NAME=KEY")
      ->take_all();
  verb.add_option("--ids", "The key of the rows' ids")->type_name("KEY")->take_all();
  verb.add_flag("--weights-only", flags.weights_only, "Leave the optimizer's slots out")
      ->excludes("--slot");
  verb.add_option_function<std::string>(
          "--partitions",
          [&flags](const std::string& order) {
            flags.partitions = order == "mod" ? formats::RowOrder::kMod : formats::RowOrder::kDiv;
          },
          "TensorFlow: how the job deals ids out to a variable's partitions")
      ->check(CLI::IsMember({"div", "mod"}));
  verb.add_flag("--yes", common.yes, "Do not ask first");
}

void AddPythonFlag(CLI::App& verb, const std::string& name, const std::string& type,
                   const std::string& help) {
  verb.add_option(name, help)->type_name(type)->group(kPythonGroup);
}

void AddImportFlags(CLI::App& verb, TransferFlags& flags) {
  verb.add_flag("--list", flags.list, "Only list the file's tensors")->excludes("--table");
  verb.add_flag("--merge", flags.merge,
                "Keep the table's rows that the file lacks, unless it has them as evicted");
  verb.add_flag("--replace", flags.replace, "Discard the table's rows")->excludes("--merge");
  const auto add_tokens = [&](const char* name, formats::Tokens tokens, const char* help) {
    return verb.add_flag_callback(name, [&flags, tokens] { flags.first_column = tokens; }, help);
  };
  add_tokens("--integer-tokens", formats::Tokens::kIntegers, "Text: take tokens as ids, unhashed");
  add_tokens("--text-tokens", formats::Tokens::kText, "Text: hash tokens, even if they are numbers")
      ->excludes("--integer-tokens");
  add_tokens("--no-tokens", formats::Tokens::kNone, "Text: lines have values alone")
      ->excludes("--integer-tokens", "--text-tokens");
  verb.add_option("--empty-key", flags.markers.empty_key, "A DenseHashTable's empty_key")
      ->type_name("KEY");
  verb.add_option("--deleted-key", flags.markers.deleted_key, "A DenseHashTable's deleted_key")
      ->type_name("KEY");
  AddPythonFlag(verb, "--format", "NAME", "orbax, torch, keras, npz, parquet or csv");
  AddPythonFlag(verb, "--columns", "A,B,...", "Parquet, CSV: the columns with a row's values");
}

void AddExportFlags(CLI::App& verb, TransferFlags& flags) {
  verb.add_option("--dtype", flags.dtype, "The type of the weights; only float32 keeps the slots")
      ->check(CLI::IsMember({"float32", "bfloat16", "float16", "int8"}))
      ->capture_default_str();
  verb.add_option("--shards", flags.shards, "Split the rows over this many files")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""));
  verb.add_option("--tokens", flags.tokens, "Text: write the rows of these tokens, one on a line")
      ->type_name("FILE");
  verb.add_option("--since-step", flags.since_step,
                  "Only the rows changed in or after this step, and the ids evicted then")
      ->type_name("S")
      ->excludes("--shards");
  verb.add_flag("--into", flags.into, "Write into the checkpoint FILE, and keep its other tensors")
      ->excludes("--shards", "--since-step");
  AddPythonFlag(verb, "--format", "NAME", "orbax, torch or parquet");
}

}  // namespace

void AddTransferFlags(CLI::App& import_verb, CLI::App& export_verb, Common& common,
                      TransferFlags& flags) {
  import_verb
      .add_option("FILE", flags.file,
                  "A TensorFlow checkpoint, .safetensors, a Hugging Face folder, .npy or word "
                  "vectors. With the Python package, also an Orbax or PyTorch checkpoint, .keras, "
                  ".h5, .npz, .parquet or .csv, and any of these under gs:// or s3://")
      ->required();
  export_verb
      .add_option("FILE", flags.file,
                  "A TensorFlow checkpoint, .safetensors, .npy, .vec or .txt. With the Python "
                  "package, also an Orbax checkpoint, .pt or .parquet, and any of these under "
                  "gs:// or s3://")
      ->required();
  import_verb.add_option("--table", "The table; created if it is missing")->type_name("NAME");
  export_verb.add_option("--table", "The table; may be repeated, each followed by its own keys")
      ->type_name("NAME")
      ->take_all()
      ->required();
  for (CLI::App* verb : {&import_verb, &export_verb}) AddSharedFlags(*verb, common, flags);
  AddImportFlags(import_verb, flags);
  AddExportFlags(export_verb, flags);
  for (CLI::App* verb : {&import_verb, &export_verb}) {
    AddPythonFlag(*verb, "--spec", "PATH", "Orbax: the EmbeddingSpecProto of the stacks");
    AddPythonFlag(*verb, "--chips", "N", "Orbax: the chips of the job's TPU");
    AddPythonFlag(*verb, "--cores-per-chip", "N", "Orbax: the SparseCores on each");
  }
}

absl::Status RunTransfer(const CLI::App& verb, const Common& common, const std::string& token_file,
                         const TransferFlags& flags) {
  const GivenFlags given = FlagsInOrder(verb);
  const bool exports = verb.get_name() == "export";
  const auto is_for_python = [](const auto& flag) {
    return flag.first->get_group() == kPythonGroup;
  };
  if (std::ranges::any_of(given, is_for_python) ||
      (exports ? formats::PythonWrites : formats::PythonReads)(flags.file)) {
    return HandOver(common, token_file, verb.get_name(), FlagsForPython(given), flags.file);
  }
  TransferFlags complete = flags;
  ASSIGN_OR_RETURN(complete.tables, TablesOf(given));
  return (exports ? Export : flags.list ? ListFile : Import)(common, complete);
}

}  // namespace embank::cli
