// Declares the flags. One that would have no effect on this program is refused, never ignored.
#include "Options.h"

#include "FlagValues.h"
#include "StoredFlags.h"
#include "core/comm/World.h"
#include "core/options/WeightNames.h"
#include "formats/ProgramDescription.h"
#include "partita/runtime/Error.h"
#include "partita/runtime/Misspelling.h"

#include <CLI/CLI.hpp>

#include <cstdlib>
#include <format>
#include <ranges>

namespace partita::runtime {
namespace {

using namespace flags;

void addDataFlags(CLI::App &app, DataOptions &options) {
  app.option_defaults()->group("Data");
  const auto setPadToken = [&options](const std::string &text) {
    options.padToken = text == "none" ? -1 : std::strtoll(text.c_str(), nullptr, 10);
  };
  app.add_option_function<std::string>("--pad-token", setPadToken,
                                       "What rows without an attention_mask are padded with")
      ->check([](std::string text) { return text == "none" ? "" : count()(text); })
      ->type_name("N|none");
  repeatable(app.add_option("--ignore-data", options.ignored, "Tensors to pass over. Repeatable"),
             "GLOB");
  app.add_flag("--ignore-tokenizer", options.ignoresTokenizer,
               "Take data from another tokenizer than the model's");
}

void addCommonFlags(CLI::App &app, Options &options, const Program &program) {
  CLI::Option *data =
      addPath(
          app, "--data", options.data,
          "A safetensors file, a folder of .npy files, a token file, shards of those, or a mixture")
          ->required();
  const auto setCaller = [&options, data](const std::string &path) {
    options.caller = path;
    data->required(false);
  };
  app.add_option_function<std::string>(
         "--caller", setCaller,
         "Or run what the process at this socket asks for, as partita.start does")
      ->trigger_on_parse()
      ->excludes(data)
      ->type_name("PATH");
  addPath(app, "--out", options.out, "The folder for results, which all ranks must share")
      ->required();
  CLI::Option *weights = addPath(
      app, "--weights", options.weights,
      "Start from a safetensors file, a checkpoint, a run, or a folder of transformers or PEFT");
  repeatable(app.add_option("--keep-compiled", options.keptCompiled,
                            "Tensors that --weights may lack. Repeatable"),
             "GLOB")
      ->check(globOf("tensor", weightNamesOf(program)))
      ->needs(weights);
  addNumber(app, "--seed", options.seed, notNegative(), "Decides shuffling and random values");
  addPath(app, "--offload-dir", options.offloadFolder,
          "Where offload=disk keeps a rank's state while it runs: a fast disk of its own host");
  addNumber(app, "--timeout", options.timeoutSeconds, positive(),
            "Longest wait for another rank, in seconds");
  CLI::Option *trace =
      app.add_flag("--trace", options.traces, "Write a timeline of the first steps, for Perfetto");
  addNumber(app, "--trace-steps", options.tracedSteps, count(), "Steps to trace after the first")
      ->needs(trace);
}

void addGpuFlags(CLI::App &app, Options &options) {
  app.option_defaults()->group("GPU");
  GpuOptions &gpu = options.gpu;
  app.add_flag("--tf32", gpu.allowsTf32,
               "Let F32 products and convolutions round their operands to TF32");
  app.add_flag("--atomics", gpu.allowsAtomics,
               "Let cuDNN use faster engines whose results differ from run to run");
  app.add_flag_callback(
      "--no-cudnn", [&] { gpu.usesCudnn = false; },
      "Use the runtime's own kernels for attention and convolutions");
  app.add_flag_callback(
      "--no-graphs", [&] { gpu.usesGraphs = false; },
      "Launch every kernel by itself, and never as part of a CUDA graph");
  app.add_flag("--share-gpus", gpu.sharesGpus,
               "Let several ranks of one machine share a GPU, slowly, to check a program");
  const auto testItself = [&] {
    options.testsItself = true;
    for (const char *flag : {"--data", "--out"})
      app.get_option(flag)->required(false);
  };
  app.add_flag_callback("--self-test", testItself,
                        "Check this program's library calls and collectives on the GPUs, and exit")
      ->trigger_on_parse();
}

void addInferenceFlags(CLI::App &app, Options &options, const Program &program) {
  app.option_defaults()->group("What to keep");
  repeatable(app.add_option("--outputs", options.outputs, "Only these outputs. Repeatable"), "GLOB")
      ->check(globOf("output", namesOf(program.outputs)));
  app.add_flag("--last-position", options.keepsLastPosition,
               "Only each sample's last position that is no padding");
  addNumber(app, "--top-k", options.topK, count(),
            "Only the largest values of the last dimension, and their indices")
      ->check(positive());
}

void addGenerationFlags(CLI::App &app, GenerationOptions &options, const Program &program) {
  constexpr Index mostTokens = Index{1} << 20;
  app.option_defaults()->group("Generation");
  options.maxNewTokens = program.cacheLength() - 1;
  addNumber(app, "--max-new-tokens", options.maxNewTokens, runtime::count(1, mostTokens),
            "The most tokens of an answer");
  options.stopTokens.assign(program.sequence.stopTokens.begin(), program.sequence.stopTokens.end());
  const auto setStopTokens = [&options](const std::vector<std::string> &texts) {
    options.stopTokens.clear();
    for (const std::string &text : texts)
      if (text != "none")
        options.stopTokens.push_back(std::strtoll(text.c_str(), nullptr, 10));
  };
  repeatable(
      app.add_option_function<std::vector<std::string>>(
          "--stop-token", setStopTokens, "Ends an answer (default: the model's). Repeatable"),
      "ID|none")
      ->check([](std::string text) { return text == "none" ? "" : count()(text); });
  options.startToken = program.sequence.startToken;
  if (program.entryFor(EntryKind::Encode))
    addNumber(app, "--start-token", options.startToken, count(),
              "What the decoder begins with, if the data has no prompts for it");
  CLI::Option *temperature = addNumber(app, "--temperature", options.temperature, notNegative(),
                                       "Sample at this temperature; 0 for the likeliest token");
  addNumber(app, "--top-k", options.topK, count(), "Sample among this many tokens; 0 for all")
      ->needs(temperature);
  addNumber(app, "--top-p", options.topP,
            number("above 0 and at most 1", [](double value) { return value > 0 && value <= 1; }),
            "Sample among the fewest tokens that have this probability together")
      ->needs(temperature);
  app.add_flag("--stream", options.streams,
               "Print each token as a line of JSON, when it is chosen");
}

void addInitFlags(CLI::App &app, Options &options) {
  app.option_defaults()->group("Training from scratch");
  CLI::Option *init = app.add_flag("--init", options.initializesRandomly,
                                   "Draw the trained weights from the seed, but for --weights");
  addNumber(app, "--init-std", options.initDeviation, positive(),
            "Draw matrices and tables from a normal distribution of this deviation")
      ->needs(init);
}

void addEvaluationFlags(CLI::App &app, Options &options) {
  app.option_defaults()->group("Evaluation");
  CLI::Option *data = addPath(app, "--eval-data", options.evalData, "Held-out data, as for --data");
  addNumber(app, "--eval-every", options.evalEvery, count(),
            "Steps between evaluations; 0 for only the last")
      ->needs(data);
  app.add_flag("--eval-first", options.evaluatesFirst, "Also evaluate before the first step")
      ->needs(data);
  app.add_flag("--keep-best", options.keepsBest, "Keep the checkpoint with the lowest loss")
      ->needs(data);
  addNumber(app, "--early-stop", options.earlyStop, count(),
            "Finish after this many evaluations without a gain, and keep the best")
      ->check(positive())
      ->needs(data);
  addNumber(app, "--min-gain", options.leastGain, notNegative(),
            "How far the loss must fall to count as a gain");
}

void addWatchingFlags(CLI::App &app, Options &options, const Program &program) {
  app.option_defaults()->group("Watching");
  const auto isWeight = [](const Tensor &tensor) { return tensor.kind != TensorKind::Optimizer; };
  repeatable(app.add_option("--inspect", options.inspected,
                            "Describe these weights and their gradients. Repeatable"),
             "GLOB")
      ->check(globOf("weight", namesOf(program.tensors | std::views::filter(isWeight))));
  addNumber(app, "--inspect-every", options.inspectEvery, count(), "Steps between inspections")
      ->check(positive());
  addNumber(app, "--compare-every", options.compareEvery, count(),
            "Steps between comparisons of replicas, besides those before checkpoints; 0 for none");
  addNumber(app, "--max-jump", options.largestJump,
            number("a number above 1", [](double value) { return value > 1; }),
            "How many times its recent peak the gradient's norm may be");
  app.add_option_function<std::string>(
         "--on-corruption",
         [&options](const std::string &text) {
           options.onCorruption =
               text == "stop" ? Options::OnCorruption::Stop : Options::OnCorruption::Warn;
         },
         "If the gradient jumps or is not finite, or replicas differ (default: stop, but warn of a "
         "jump)")
      ->check(CLI::IsMember({"warn", "stop"}))
      ->type_name("");
}

void addRunFlags(CLI::App &app, Options &options) {
  app.option_defaults()->group("Length and checkpoints");
  CLI::Option *steps =
      addNumber(app, "--steps", options.steps, count(), "Train until this step, counting resumed");
  addNumber(app, "--epochs", options.epochs, positive(), "Or for this many epochs (default: 1)")
      ->excludes(steps);
  addTime(app, "--max-time", options.maxSeconds, positive(),
          "Save and stop after this long: seconds, or 90m, 12h, 2d");
  addNumber(app, "--save-every", options.saveEvery, count(),
            "Steps between checkpoints; 0 for only the last");
  addTime(app, "--save-interval", options.saveSeconds, notNegative(),
          "Also save after this long, into a checkpoint that the next replaces; 0 for never");
  addNumber(app, "--keep", options.keep, count(), "Checkpoints to keep; 0 for all");
  app.add_flag_callback(
      "--no-shuffle", [&] { options.shuffle = false; }, "Take samples in their stored order");
  app.add_flag("--new-data", options.hasNewData, "Resume although --data has changed");
  repeatable(app.add_option("--forget", "Resume without a flag that the run has had. Repeatable"),
             "NAME")
      ->check([&app](const std::string &name) {
        const bool exists = app.get_option_no_throw(name.starts_with("--") ? name : "--" + name);
        return exists ? "" : "'" + name + "' is not a flag of this program";
      });
}

void addLearningRateFlags(CLI::App &app, LearningRate &lr) {
  app.option_defaults()->group("Learning rate");
  const std::vector<std::string> names(LearningRate::scheduleNames.begin(),
                                       LearningRate::scheduleNames.end());
  addNumber(app, "--lr", lr.base, notNegative(), "The base rate");
  app.add_option_function<std::string>(
         "--lr-schedule",
         [&lr, names](const std::string &name) {
           lr.schedule =
               static_cast<LearningRate::Schedule>(std::ranges::find(names, name) - names.begin());
         },
         "What the rate does after the warm-up (default: constant)")
      ->check(CLI::IsMember(names))
      ->type_name("");
  addNumber(app, "--warmup", lr.warmup, count(), "Steps over which the rate rises from 0");
  addNumber(app, "--lr-end", lr.end, count(),
            "The step where linear, cosine and wsd reach 0 (default: the last)");
  addNumber(app, "--lr-decay", lr.decay, count(),
            "Steps over which wsd falls (default: a tenth of all)")
      ->check(positive());
  addNumber(app, "--lr-gamma", lr.gamma, positive(), "The exponential's factor per step");
  addNumber(app, "--plateau-patience", lr.plateauPatience, count(),
            "Evaluations without a gain that make a plateau")
      ->check(positive());
  addNumber(app, "--plateau-factor", lr.plateauFactor, fraction(),
            "What a plateau multiplies the rate by");
}

void addLrScales(CLI::App &app, Options &options, const Program &program) {
  const auto parse = [&options, &program](const std::vector<std::string> &texts) {
    for (const std::string &text : texts) {
      const std::size_t sign = text.rfind('=');
      if (sign == std::string::npos)
        throw CLI::ValidationError("--lr-scale", "'" + text + "' is not GLOB=FACTOR");
      const std::string glob = text.substr(0, sign), factor = text.substr(sign + 1);
      for (const std::string &complaint :
           {notNegative()(factor),
            complaintAbout(glob, "trained weight", namesOf(program.gradients))})
        if (!complaint.empty())
          throw CLI::ValidationError("--lr-scale", complaint);
      options.lrScales.push_back({glob, std::strtod(factor.c_str(), nullptr)});
    }
  };
  repeatable(app.add_option_function<std::vector<std::string>>(
                 "--lr-scale", parse, "Multiplies the rate of some weights. Repeatable"),
             "GLOB=FACTOR");
}

/// `first` stands for all that share its flag.
CLI::Option *addHyperparameter(CLI::App &app, const Hyperparameter &first,
                               std::span<double> values) {
  const std::vector<std::string> choices = CLI::detail::split(first.choices, ',');
  const bool isChoice = first.range == Hyperparameter::Range::Choice;
  const auto parse = [=](const CLI::results_t &texts) {
    for (std::size_t index = 0; index < values.size(); ++index)
      values[index] =
          isChoice
              ? static_cast<double>(std::ranges::find(choices, texts.at(index)) - choices.begin())
              : std::strtod(texts.at(index).c_str(), nullptr);
    return true;
  };
  const std::array<CLI::Validator, 4> ranges{notNegative(), positive(), fraction(),
                                             CLI::IsMember(choices)};
  return app.add_option("--" + std::string(first.flag), parse, first.help)
      ->type_size(static_cast<int>(values.size()))
      ->expected(1)
      ->delimiter(values.size() > 1 ? ',' : '\0')
      ->check(ranges.at(static_cast<std::size_t>(first.range)))
      ->type_name(isChoice ? "" : CLI::detail::join(std::vector<std::string>(values.size(), "N")));
}

void addOptimizerFlags(CLI::App &app, Options &options, const Program &program) {
  const OptimizerFlags &optimizer = *program.optimizer;
  app.option_defaults()->group("Optimizer (" + std::string(optimizer.name) + ")");
  addNumber(app, "--weight-decay", options.weightDecay, notNegative(), "As in torch.optim");
  repeatable(
      app.add_option("--no-decay", options.undecayed, "Weights that do not decay. Repeatable"),
      "GLOB")
      ->check(globOf("trained weight", namesOf(program.gradients)));
  addNumber(app, "--clip", options.clip, notNegative(), "Largest gradient norm; 0 for no limit");
  const std::span all = optimizer.hyperparameters;
  for (const Hyperparameter &each : all)
    options.hyperparameters.push_back(each.initial);
  const auto defaults = spellHyperparameters(optimizer, options.hyperparameters);
  for (std::size_t first = 0, count = 0; first < all.size(); first += count) {
    count = std::ranges::count(all, std::string_view(all[first].flag), &Hyperparameter::flag);
    addHyperparameter(app, all[first], std::span(options.hyperparameters).subspan(first, count))
        ->default_str(defaults.at(all[first].flag));
  }
}

void addSyncFlags(CLI::App &app, Options &options, const SyncPlan &sync) {
  constexpr Index varianceSteps = 1000;
  if (!sync.compresses())
    return;
  app.option_defaults()->group("Compression (" + std::string(sync.name()) + ")");
  options.denseSteps = sync.method == SyncMethod::Dgc ? 0 : varianceSteps;
  CLI::Option *dense = addNumber(app, "--dense-steps", options.denseSteps, count(),
                                 "Steps before compression begins");
  if (sync.method == SyncMethod::Dgc)
    addNumber(app, "--ramp-steps", options.rampSteps, count(),
              "Steps at each sparsity but the last")
        ->check(positive());
  else
    dense->check(positive());
}

void addTrainingFlags(CLI::App &app, Options &options, const Program &program) {
  options.lr.base = program.optimizer->learningRate;
  options.weightDecay = program.optimizer->weightDecay;
  addRunFlags(app, options);
  addLearningRateFlags(app, options.lr);
  addLrScales(app, options, program);
  addOptimizerFlags(app, options, program);
  addSyncFlags(app, options, program.sync);
  addInitFlags(app, options);
  addEvaluationFlags(app, options);
  addWatchingFlags(app, options, program);
}

void checkLearningRate(const Options &options) {
  const LearningRate &lr = options.lr;
  if (lr.schedule == LearningRate::Schedule::Noam && lr.warmup == 0)
    throw badInput("--lr-schedule noam needs a warm-up", "give it with --warmup N");
  if (options.isGiven("lr-end") && !lr.hasEnd())
    throw badInput("--lr-end needs --lr-schedule linear, cosine or wsd");
  if (options.isGiven("lr-decay") && lr.schedule != LearningRate::Schedule::WarmupStableDecay)
    throw badInput("--lr-decay needs --lr-schedule wsd");
  if (options.isGiven("lr-end") && lr.end <= lr.warmup)
    throw badInput("--lr-end must come after the steps of --warmup");
  if (options.isGiven("lr-gamma") && lr.schedule != LearningRate::Schedule::Exponential)
    throw badInput("--lr-gamma needs --lr-schedule exponential");
}

void checkWatching(const Options &options, const Program &program) {
  const bool hasPlateaus = options.lr.schedule == LearningRate::Schedule::Plateau;
  for (const std::string flag : {"plateau-patience", "plateau-factor"})
    if (options.isGiven(flag) && !hasPlateaus)
      throw badInput("--" + flag + " needs --lr-schedule plateau");
  if (options.isGiven("min-gain") && !hasPlateaus && !options.earlyStop)
    throw badInput("--min-gain needs --early-stop or --lr-schedule plateau");
  if ((hasPlateaus || options.earlyStop) && (options.evalData.empty() || options.evalEvery == 0))
    throw badInput(std::string(hasPlateaus ? "--lr-schedule plateau" : "--early-stop") +
                       " needs evaluations on the way",
                   "give --eval-data, and an --eval-every above 0");
  if (options.isGiven("inspect-every") && options.inspected.empty() && program.activations.empty())
    throw badInput("--inspect-every needs something to inspect",
                   "give --inspect GLOB, or compile with --inspect-activations GLOB");
}

std::string planOf(const Program &program) {
  const int servers = serverCountOf(program);
  return program.strategy + (servers > 0 ? ", with servers=" + std::to_string(servers) : "");
}

std::string describe(const Program &program) {
  const std::string model = program.model;
  return (program.optimizer     ? "trains " + model + " with " + program.optimizer->name
          : program.generates() ? "generates with " + model
                                : "runs " + model) +
         " in batches of " + std::to_string(program.batchSize);
}

} // namespace

std::map<std::string, std::string> spellHyperparameters(const OptimizerFlags &optimizer,
                                                        std::span<const double> values) {
  std::map<std::string, std::string> texts;
  for (auto value = values.begin(); const Hyperparameter &each : optimizer.hyperparameters) {
    std::string &text = texts[each.flag];
    text += text.empty() ? "" : ",";
    text += each.range == Hyperparameter::Range::Choice
                ? CLI::detail::split(each.choices, ',').at(static_cast<std::size_t>(*value++))
                : std::format("{}", *value++);
  }
  return texts;
}

std::variant<Options, Answer> parseOptions(const Program &program, Side side, int argc,
                                           const char *const *argv, const Flags &stored) {
  Options options;
  CLI::App app("This program " + describe(program) + ".\nIts plan is " + planOf(program) + ".");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  // CLI11 answers its version flag, like --help, before it misses what is required.
  app.set_version_flag("--describe",
                       describeToLaunchers(side == Side::CudaWorker ? "cuda" : "cpu",
                                           workerCountOf(program), serverCountOf(program)),
                       "Print the ranks that it needs, as JSON, and exit");
  addCommonFlags(app, options, program);
  addDataFlags(app, options.reading);
  if (program.optimizer)
    addTrainingFlags(app, options, program);
  else if (program.generates())
    addGenerationFlags(app, options.generation, program);
  else
    addInferenceFlags(app, options, program);
  if (side != Side::CpuWorker)
    addGpuFlags(app, options);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(std::string("Example:\n  partita launch ./program --data data.safetensors ") +
             (program.optimizer ? "--steps 200 --lr 1e-4 --out run/" : "--out answers/"));
  try {
    parseWithStored(app, argc, argv, stored, options);
  } catch (const CLI::CallForHelp &) {
    return Answer{app.help()};
  } catch (const CLI::CallForVersion &description) {
    return Answer{description.what() + std::string("\n")};
  } catch (const CLI::ParseError &error) {
    const std::string meant = closestName(unknownFlag(app), flagsOf(app));
    throw badInput(error.what(),
                   meant.empty() ? "this program " + describe(program) + "; --help lists its flags"
                                 : "did you mean " + meant + "?");
  }
  if (program.optimizer && !options.caller.empty() && !options.steps)
    throw badInput("a live program has no epochs to count", "give --steps");
  if (program.optimizer) {
    checkLearningRate(options);
    checkWatching(options, program);
  }
  // A trace waits for the GPU after each function, which leaves no step to capture.
  options.gpu.usesGraphs &= !options.traces;
  options.keepsBest |= options.earlyStop.has_value();
  if (options.saveEvery == 0 && !options.flags.contains("save-interval"))
    options.saveSeconds = 0;
  options.reading.mustAllBeRead = program.optimizer != nullptr;
  options.reading.ignoresTokenizer |= options.initializesRandomly;
  return options;
}

Options parseRequest(const Program &program, EntryKind kind, Options own,
                     std::vector<std::string> words) {
  CLI::App app;
  app.set_help_flag();
  addPath(app, "--data", own.data, "")->required();
  addPath(app, "--out", own.out, "");
  addNumber(app, "--seed", own.seed, notNegative(), "");
  addDataFlags(app, own.reading);
  if (kind == EntryKind::Decode)
    addGenerationFlags(app, own.generation, program);
  else if (kind == EntryKind::Infer)
    addInferenceFlags(app, own, program);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::ParseError &error) {
    throw badInput(error.what());
  }
  own.traces = false;
  return own;
}

} // namespace partita::runtime
