// Declares and parses the flags that describe a job.
#include "JobFlags.h"

#include "ByteSizes.h"
#include "FlagValues.h"
#include "LossFlags.h"
#include "SyncFlags.h"
#include "formats/planning/ClusterFile.h"
#include "partita/Files/Reading.h"
#include "partita/Optimizers/Optimizer.h"

#include "llvm/ADT/StringExtras.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace partita::driver {

namespace {
/// Each adds to the time that a program takes to compile.
constexpr size_t mostLengths = 8;

Names<std::string> optimizerNames() {
  Names<std::string> names;
  for (const Optimizer &each : optimizers())
    names.emplace_back(each.flags.name, each.flags.name);
  return names;
}

template <class Value> Value valueOrThrow(llvm::Expected<Value> value) {
  if (!value)
    throw CLI::ValidationError(toString(value.takeError()));
  return std::move(*value);
}

template <class Bytes>
void addSize(CLI::App &app, const std::string &flag, Bytes &bytes, const std::string &help) {
  const auto parse = [&bytes, flag](const std::string &text) {
    const std::optional<int64_t> size = parseBytes(text);
    if (!size)
      throw CLI::ValidationError(flag, "'" + text + "' is not a size such as 900MiB or 16GiB");
    bytes = *size;
  };
  app.add_option_function<std::string>(flag, parse, help)->type_name("SIZE");
}

/// A positive number, which may end in k, M, B or T.
CLI::Option *addAmount(CLI::App &app, const std::string &flag, double &amount,
                       const std::string &help) {
  const auto parse = [&amount, flag](const std::string &text) {
    constexpr double most = 1e24;
    const size_t suffix =
        text.empty() ? std::string::npos : llvm::StringRef("kmbt").find(llvm::toLower(text.back()));
    const size_t thousands = suffix == std::string::npos ? 0 : suffix + 1;
    const bool isNumber = !llvm::StringRef(text).drop_back(thousands > 0).getAsDouble(amount);
    amount *= std::pow(1000, thousands);
    if (!isNumber || !std::isnormal(amount) || amount < 0 || amount > most)
      throw CLI::ValidationError(flag, "'" + text + "' is not a positive number up to 1e24");
  };
  return app.add_option_function<std::string>(flag, parse, help)->type_name("NUMBER");
}

CLI::Option *addList(CLI::App &app, const std::string &flag, std::vector<std::string> &list,
                     const std::string &help) {
  return app.add_option(flag, list, help + ". Repeatable")
      ->allow_extra_args(false)
      ->type_name("GLOB");
}

void bindSizes(Job &job, const std::vector<std::string> &bindings) {
  std::map<std::string, std::set<int64_t>> all;
  for (const llvm::StringRef binding : bindings) {
    const auto [name, list] = binding.rsplit('=');
    std::set<int64_t> sizes;
    llvm::SmallVector<llvm::StringRef> texts;
    list.split(texts, ',');
    for (const llvm::StringRef text : texts) {
      int64_t size = 0;
      if (name.empty() || text.trim().getAsInteger(10, size) || size < 0)
        throw CLI::ValidationError("--dim",
                                   "'" + binding.str() + "' is not NAME=N, such as seq=128");
      sizes.insert(size);
    }
    if (all.try_emplace(name.str(), sizes).first->second != sizes)
      throw CLI::ValidationError("--dim", "'" + name.str() + "' is given two sizes");
  }
  for (const auto &[name, sizes] : all) {
    job.sizes[name] = *sizes.rbegin();
    if (sizes.size() == 1)
      continue;
    if (!job.lengthName.empty() || *sizes.begin() < 2 || sizes.size() > mostLengths)
      throw CLI::ValidationError(
          "--dim",
          llvm::formatv("only one size may have several lengths: up to {0}, of 2 or more each",
                        mostLengths));
    job.lengthName = name;
    job.shorterLengths.assign(sizes.begin(), std::prev(sizes.end()));
  }
}

void addAdaptationFlags(CLI::App &app, Adaptation &adaptation) {
  addList(app, "--lora", adaptation.lora,
          "Weights that get adapters, while all others are frozen: a glob, names of layers as in "
          "q_proj,v_proj, or by default all layers but the head")
      ->type_size(0, 1)
      ->default_str(allLinear)
      ->needs("--loss");
  app.add_option("--lora-rank", adaptation.loraRank, "The adapters' rank. Default 8")
      ->transform(count())
      ->needs("--lora");
  const auto parseAlpha = [&adaptation](const std::string &text) {
    double &alpha = adaptation.loraAlpha;
    if (llvm::StringRef(text).getAsDouble(alpha) || !std::isnormal(static_cast<float>(alpha)) ||
        alpha < 0)
      throw CLI::ValidationError("--lora-alpha", "'" + text + "' is not a positive number");
  };
  app.add_option_function<std::string>("--lora-alpha", parseAlpha,
                                       "Adapters are scaled by alpha / rank. Default: the rank")
      ->needs("--lora")
      ->type_name("NUMBER");
  const auto parseDropout = [&adaptation](const std::string &text) {
    double &ratio = adaptation.loraDropout;
    if (llvm::StringRef(text).getAsDouble(ratio) || std::isnan(ratio) || ratio < 0 || ratio >= 1)
      throw CLI::ValidationError("--lora-dropout", "'" + text + "' is not from 0 to below 1");
  };
  app.add_option_function<std::string>("--lora-dropout", parseDropout,
                                       "The share of an adapter's input that is dropped. Default 0")
      ->needs("--lora")
      ->type_name("NUMBER");
  addList(app, "--sparse", adaptation.sparse, "Weights to prune to two of every four")
      ->needs("--loss");
  addList(app, "--quantize", adaptation.quantize, "Weights whose layers train as if in 8 bits")
      ->needs("--loss");
}
} // namespace

void addModelFlags(CLI::App &app, Options &options) {
  Job &job = options.job;
  app.add_option("model", options.model, "The ONNX file")->required();
  app.add_option("--batch", job.batchSize, "Samples in one step, over all ranks")
      ->transform(count());
  app.add_option_function<std::vector<std::string>>(
         "--dim", [&job](const auto &bindings) { bindSizes(job, bindings); },
         "Binds a symbolic size. That of the tokens may have several, as in seq=64,256. Repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME=N");
  addList(app, "--freeze", job.freeze, "Initializers not to train");
  addList(app, "--train", job.train, "Initializers to train");
  app.add_flag("--untie", job.untie, "Train equal copies of a weight apart");
  app.add_flag("--json", options.json, "Print the result as one JSON object");
}

void addJobFlags(CLI::App &app, Options &options) {
  addModelFlags(app, options);
  Job &job = options.job;
  addLossFlags(app, job);
  app.add_flag("--generate", job.generates, "Extend --batch sequences at once, token by token")
      ->excludes("--loss");
  addList(app, "--inspect-activations", job.inspectedNodes, "Nodes whose results a run reports on")
      ->needs("--loss");
  addChoice(app, "--optimizer", job.optimizer, optimizerNames(), "The optimizer");
  addSyncFlags(app, job.sync);
  addChoice(app, "--precision", job.precision, namesOf<Precision>(), "The type of contractions");
  addList(app, "--keep-fp32", job.keepFp32, "Nodes that stay in fp32 under a lower precision");
  Names<Storage> storages = namesOf<Storage>();
  addChoice(app, "--frozen-precision", job.frozenPrecision, storages,
            "How the frozen weights of matmuls are stored");
  storages.pop_back();
  addChoice(app, "--optimizer-precision", job.optimizerPrecision, storages,
            "How moments are stored");
  addAdaptationFlags(app, job.adaptation);

  const auto parsePins = [&options](const std::string &text) {
    options.pins = valueOrThrow(Pins::parse(text));
  };
  app.add_option_function<std::string>("--strategy", parsePins,
                                       "Pins choices, such as dp=2,tp=2,zero=1")
      ->type_name("K=V,...");
  addList(app, "--shard", options.shardPins,
          "Splits a dimension of some weights along tp, or keeps them 'replicated'")
      ->type_name("GLOB=DIMENSION");
  addSize(app, "--memory", options.memoryBytes, "The most memory that a rank may use");
  addSize(app, "--bucket-size", options.bucketBytes,
          "Gradients are reduced together up to this size. Default 25MiB");
  addChoice(app, "--target", options.target, namesOf<Target>(), "What to compile for");
}

void addClusterFlags(CLI::App &app, Options &options) {
  app.add_option("--ranks", options.ranks, "Ranks on this machine")->transform(count());
  const auto parseCluster = [&options, &app](const std::string &text) {
    options.cluster = valueOrThrow(readCluster(text));
    options.clusterName = text;
    if (options.cluster->hasGpus() && app.count("--target") == 0)
      options.target = Target::Cuda;
  };
  app.add_option_function<std::string>(
         "--cluster", parseCluster,
         "A preset such as 8xH100-80GB, or a cluster file. GPUs make cuda the default target")
      ->type_name("CLUSTER");
}

void addLargestFlag(CLI::App &app, Options &options) {
  app.add_option("--largest", options.largest,
                 "Plan the largest batch without accumulation, or size of DIM, that fits")
      ->type_name("batch|DIM")
      ->check([](const std::string &name) { return name.empty() ? "the name is empty" : ""; });
}

void addSizingFlags(CLI::App &app, Options &options) {
  Sizing &sizing = options.sizing;
  const auto parseDevice = [&options, &app](const std::string &text) {
    options.sizing.device =
        valueOrThrow(catching("--device " + text + ": ", [&] { return presetNode(text); })).device;
    if (options.sizing.device.isGpu && app.count("--target") == 0)
      options.target = Target::Cuda;
  };
  app.add_option_function<std::string>("--device", parseDevice, "A preset such as H100-80GB")
      ->type_name("NAME")
      ->required();
  addAmount(app, "--tokens", sizing.tokens, "Tokens to get through, such as 300B or 15e12");
  addAmount(app, "--samples", sizing.samples, "The same in samples")->excludes("--tokens");
  addAmount(app, "--days", sizing.days, "Find the fewest devices that are done within this time");
}

} // namespace partita::driver
