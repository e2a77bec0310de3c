// Flags are read in the order of their declaration, so all but `--loss` know the loss.
#include "LossFlags.h"

#include "FlagValues.h"

#include <cmath>
#include <format>

namespace partita::driver {

namespace {
constexpr double dpoBeta = 0.1, contrastiveTemperature = 0.05;

Names<Loss> losses() {
  Names<Loss> names = namesOf<Loss>();
  names[llvm::to_underlying(Loss::Output)].first = "output:NAME";
  names.erase(names.begin());
  return names;
}

void parseLoss(Job &job, llvm::StringRef text) {
  const auto [kind, output] = text.split(':');
  job.loss = text.starts_with("output:") ? Loss::Output : valueIn(losses(), "--loss", kind.str());
  job.lossOutput = output;
  job.generates = job.loss == Loss::Grpo;
  job.objective.beta = job.loss == Loss::Dpo ? dpoBeta : 0;
  job.objective.temperature = job.loss == Loss::Contrastive ? contrastiveTemperature : 1;
}

void parseClassWeights(Objective &objective, llvm::StringRef list) {
  for (const llvm::StringRef text : llvm::split(list, ',')) {
    double &weight = objective.classWeights.emplace_back();
    if (text.trim().getAsDouble(weight) || !std::isfinite(static_cast<float>(weight)) || weight < 0)
      throw CLI::ValidationError("--class-weights",
                                 "'" + text.str() + "' is not a number from 0 up");
  }
}

/// A metric becomes a field of `metrics.jsonl`.
std::string complaintAboutMetric(llvm::StringRef name) {
  constexpr size_t longest = 48;
  const auto isPlain = [](char each) {
    return llvm::isAlnum(each) || llvm::StringRef("_-./").contains(each);
  };
  if (name.empty() || name.size() > longest || !llvm::all_of(name, isPlain))
    return "'" + name.str() + "' cannot be logged: a name has up to 48 letters, digits and _-./";
  return llvm::is_contained({"step", "loss", "grad_norm", "lr", "seconds", "bytes_sent",
                             "loss_scale", "tokens_per_second", "mfu"},
                            name)
             ? "'" + name.str() +
                   "' cannot be logged, as each step already has a field of that name"
             : "";
}

class LossFlags {
public:
  LossFlags(CLI::App &app, Job &job) : app(app), job(job) {}

  /// Lets a flag go with some losses only.
  CLI::Option *only(const std::vector<Loss> &suited, CLI::Option *flag) const {
    return flag->check([&job = job, suited](const std::string &) {
      const auto names = llvm::map_range(suited, [](Loss loss) { return nameIn(losses(), loss); });
      return llvm::is_contained(suited, job.loss) ? ""
                                                  : "it needs --loss " + llvm::join(names, " or ");
    });
  }

  CLI::Option *addNumber(const std::string &flag, double &value, const std::string &help,
                         const std::string &range,
                         const std::function<bool(double)> &isWithin) const {
    const auto parse = [=, &value](const std::string &text) {
      if (llvm::StringRef(text).getAsDouble(value) || !std::isfinite(static_cast<float>(value)) ||
          !isWithin(value))
        throw CLI::ValidationError(flag, "'" + text + "' is not a number " + range);
    };
    return app.add_option_function<std::string>(flag, parse, help)->type_name("X");
  }

  void addCrossEntropy() const {
    const std::vector suited{Loss::CrossEntropy, Loss::CausalLanguageModel,
                             Loss::MaskedLanguageModel};
    Objective &own = job.objective;
    only(suited,
         app.add_option_function<std::string>(
             "--class-weights", [&own](const std::string &text) { parseClassWeights(own, text); },
             "How much each class counts in a cross-entropy"))
        ->type_name("W,W,...");
    only(suited, addNumber("--label-smoothing", own.labelSmoothing,
                           "The share of each label that all classes get", "from 0 to 1",
                           [](double x) { return x >= 0 && x <= 1; }));
    only({Loss::MaskedLanguageModel},
         addNumber("--mask-ratio", own.maskRatio, "The share of tokens to ask for. Default 0.15",
                   "above 0, up to 1", [](double x) { return x > 0 && x <= 1; }));
    for (CLI::Option *flag :
         {app.add_option("--mask-token", own.maskToken, "What hides a token. Default: the model's"),
          app.add_option("--special-token", own.specialTokens,
                         "One that is never asked for. Repeatable. Default: the model's")})
      only({Loss::MaskedLanguageModel}, flag)
          ->transform(runtime::count(0, largestSize))
          ->allow_extra_args(false)
          ->type_name("ID");
    only({Loss::Ctc}, app.add_option("--blank-token", own.blankToken,
                                     "The class for no token. Default: the model's padding, or 0"))
        ->transform(runtime::count(0, largestSize))
        ->type_name("ID");
  }

  void addReference() const {
    Objective &own = job.objective;
    only({Loss::Dpo, Loss::Grpo},
         addNumber("--beta", own.beta,
                   "How closely to keep to the initial model. Default 0.1, and 0 for grpo",
                   "above 0",
                   [&job = job](double x) { return x > 0 || (x == 0 && job.loss == Loss::Grpo); }));
    only({Loss::Distillation},
         app.add_option("--teacher", own.teacher, "The ONNX file to learn from"))
        ->type_name("FILE");
    only({Loss::Distillation, Loss::Contrastive},
         addNumber("--temperature", own.temperature,
                   "What logits are divided by. Default 1, and 0.05 for contrastive", "above 0",
                   [](double x) { return std::isnormal(static_cast<float>(x)) && x > 0; }));
  }

  void addOutputs() const {
    Objective &own = job.objective;
    app.add_option("--metric", own.metrics, "An output whose mean is logged. Repeatable")
        ->check([](const std::string &name) { return complaintAboutMetric(name); })
        ->needs("--loss")
        ->allow_extra_args(false)
        ->type_name("NAME");
    only({Loss::Output},
         app.add_option(
             "--update", own.updates,
             "Trains weights on the loss that an output holds. Several outputs take turns in "
             "each step, from that of --loss on. Repeatable"))
        ->check([](const std::string &text) {
          const auto [name, glob] = llvm::StringRef(text).split('=');
          return glob.empty() ? "'" + text + "' is not OUTPUT=GLOB" : complaintAboutMetric(name);
        })
        ->allow_extra_args(false)
        ->type_name("OUTPUT=GLOB");
  }

private:
  CLI::App &app;
  Job &job;
};
} // namespace

void addLossFlags(CLI::App &app, Job &job) {
  app.add_option_function<std::string>(
      "--loss", [&job](const std::string &text) { parseLoss(job, text); },
      "Train, with one of " + listOf(losses()) +
          ". As in mse:NAME, any may name the output to train. Without it, infer");
  const LossFlags flags(app, job);
  flags.addCrossEntropy();
  flags.addReference();
  flags.addOutputs();
}

std::string lossName(const Job &job) {
  const std::string kind = runtime::enumName(job.loss);
  return job.lossOutput.empty() ? kind : kind + ":" + job.lossOutput;
}

std::vector<std::pair<std::string, std::string>> spellLoss(const Job &job) {
  const Objective &own = job.objective;
  const auto print = [](double value) { return std::format("{}", value); };
  const std::string weights = llvm::join(llvm::map_to_vector(own.classWeights, print), ",");
  return {{"loss", lossName(job)},
          {"class-weights", weights.empty() ? "unset" : weights},
          {"label-smoothing", print(own.labelSmoothing)},
          {"mask-ratio", print(own.maskRatio)},
          {"beta", print(own.beta)},
          {"temperature", print(own.temperature)}};
}

} // namespace partita::driver
