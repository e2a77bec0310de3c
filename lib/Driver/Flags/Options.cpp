// Every command, and the flags that are its own.
#include "Options.h"

#include "FlagValues.h"
#include "HelpFormatter.h"
#include "JobFile.h"
#include "JobFlags.h"
#include "Messages.h"
#include "partita/Pipeline/Pipeline.h"
#include "partita/runtime/Misspelling.h"

#include <CLI/CLI.hpp>

namespace partita::driver {

namespace {
struct PythonCommand {
  const char *name, *help;
};
/// The Python package parses their flags, and prints their help.
constexpr std::array pythonCommands = {
    PythonCommand{"train", "Fine-tune a model on a data file, from import to export"},
    PythonCommand{"import",
                  "Turn a Hugging Face model into an ONNX file that is made for training"},
    PythonCommand{"data", "Turn text, records or images into samples to train on"},
    PythonCommand{"launch", "Start an executable on its ranks, and restart it if it fails"},
    PythonCommand{"generate", "Answer prompts with a language model"},
    PythonCommand{"report", "Draw a run's curves, or send them to Weights & Biases or MLflow"},
    PythonCommand{"doctor", "Check the toolchain and the devices"}};

void addPlanFile(CLI::App &app, Options &options) {
  app.add_option("--plan", options.planFile, "Use a saved plan")
      ->excludes("--strategy", "--shard")
      ->type_name("FILE");
}

void addCommands(CLI::App &app, Options &options, JobFile &jobFile) {
  auto command = [&](Command which, const std::string &name, const std::string &help,
                     const std::string &example) -> CLI::App & {
    return *app.add_subcommand(name, help)
                ->callback([&options, which] { options.command = which; })
                ->footer("Example:\n  partita " + name + " " + example);
  };
  const std::string job = "gpt2.onnx --loss causal-lm --batch 8 --dim seq=128 --strategy dp=2";
  CLI::App &inspect = command(Command::Inspect, "inspect",
                              "Describe a model: its inputs, and what is trained", "gpt2.onnx");
  addModelFlags(inspect, options);

  CLI::App &plan =
      command(Command::Plan, "plan", "Choose a plan, and say what it needs", job + " -o plan.json");
  addJobFlags(plan, options);
  addClusterFlags(plan, options);
  plan.add_option("-o,--output", options.output, "Save the plan")->type_name("FILE");
  plan.add_option("--html", options.pageFile, "Write a page that shows the plan")
      ->type_name("FILE");
  addPlanFile(plan, options);
  addLargestFlag(plan, options);
  plan.get_option("--largest")->excludes("--plan");

  CLI::App &size = command(
      Command::Size, "size", "Find the fewest devices that a job needs, and what more would gain",
      "llama.onnx --loss causal-lm --batch 128 --dim seq=8192 --precision bf16 --device H100-80GB");
  addJobFlags(size, options);
  addSizingFlags(size, options);

  CLI::App &compile = command(Command::Compile, "compile", "Compile a model to an executable",
                              job + " -o gpt2-train");
  addJobFlags(compile, options);
  addClusterFlags(compile, options);
  addPlanFile(compile, options);
  addChoice(compile, "--emit", options.emit,
            {{"exe", Emit::Executable}, {"source", Emit::Source}, {"mlir", Emit::Mlir}},
            "What to write");
  compile
      .add_option("--mlir-print-ir-after", options.printedPasses,
                  "Print the chosen plan's IR after these passes")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("PASS")
      ->check([](const std::string &name) {
        registerPasses();
        return mlir::PassInfo::lookup(name)
                   ? ""
                   : "'" + name + "' is no pass; partita-opt --help lists them";
      });
  compile.add_flag("--mlir-timing", options.timesPasses,
                   "Print the time of each pass on the chosen plan");
  compile
      .add_option("--cpu", options.processor,
                  "The processor to build for, as -march names it. Default: this machine's")
      ->type_name("NAME");
  compile
      .add_flag("--bundle", options.bundles,
                "Write a folder with the program, its libraries and MPI, for a host without them")
      ->excludes("--emit");
  compile
      .add_option("-o,--output", options.output,
                  "The executable, or the folder for other kinds of output")
      ->type_name("PATH")
      ->required();

  CLI::App &verify = command(Command::Verify, "verify",
                             "Run a few steps under a plan and on one rank, and compare them",
                             job + " --data book.bin");
  addJobFlags(verify, options);
  addClusterFlags(verify, options);
  addPlanFile(verify, options);
  verify.add_option("--data", options.data, "The data to run on")->required()->type_name("PATH");
  for (const std::string flag : {"--pad-token", "--ignore-data"})
    verify
        .add_option_function<std::vector<std::string>>(
            flag,
            [&options, flag](const auto &values) {
              for (const std::string &value : values)
                options.words.insert(options.words.end(), {flag, value});
            },
            "As for the executable")
        ->allow_extra_args(false)
        ->type_name("TEXT");
  verify.add_option("--steps", options.steps, "Steps to train. Default 3, and 1 under --quantize")
      ->transform(count());

  for (CLI::App *each : {&inspect, &plan, &size, &compile, &verify})
    jobFile.addFlagTo(*each);

  CLI::App &exporting =
      command(Command::Export, "export", "Write trained weights back into a model",
              "run/ --model gpt2.onnx -o tuned.onnx");
  exporting.add_option("run", options.run, "A run's folder, or one of its checkpoints")->required();
  exporting
      .add_option("--model", options.model,
                  "The ONNX file that was trained. Default: that of partita train")
      ->type_name("FILE");
  exporting.add_option("-o,--output", options.output, "The file or the folder to write")
      ->type_name("PATH")
      ->required();
  const auto parseFormat = [&options](const std::string &text) {
    options.exporting.format = valueIn(namesOf<ExportFormat>(), "--format", text);
  };
  exporting.add_option_function<std::string>(
      "--format", parseFormat,
      "onnx, safetensors, pretrained: a folder for from_pretrained, peft: the adapters alone, or "
      "gguf: a file for llama.cpp. Default: as -o is named");
  exporting.add_flag("--training", options.exporting.training,
                     "Keep the ONNX graph's Dropout and BatchNormalization in training mode");
  exporting
      .add_flag("--inference", options.exporting.inference,
                "Keep them in evaluation mode even if Partita trains the file further")
      ->excludes("--training");
  exporting.add_flag(
      "--float-weights", options.exporting.floatWeights,
      "Write a --quantize run's weights without a graph, and so without its rounding");

  CLI::App &calibrate =
      command(Command::Calibrate, "calibrate",
              "Under mpirun, measure the ranks, and write a file for --cluster", "-o cluster.json");
  calibrate.add_option("-o,--output", options.output, "The cluster file to write")
      ->type_name("FILE")
      ->required();
  addChoice(calibrate, "--target", options.target, namesOf<Target>(), "What to measure");
  calibrate
      .add_option("--seconds", options.loadSeconds,
                  "How long a GPU is held at each kind of work, so that its clock settles. "
                  "Default 10")
      ->type_name("X")
      ->check(CLI::Range(0.0, 3600.0).description(""));

  for (const auto &[name, help] : pythonCommands)
    app.add_subcommand(name, help);
}

std::string complaintAboutCommand(const CLI::App &app) {
  std::vector<std::string> names;
  for (const CLI::App *command : app.get_subcommands({}))
    names.push_back(command->get_name());
  const std::string listed = "the commands are " + llvm::join(names, ", ");
  const std::vector<std::string> words = app.remaining();
  if (words.empty())
    return "no command is given\n" + listed;
  names.insert(names.end(), {"--help", "--version"});
  const std::string meant = runtime::closestName(words.front(), names);
  return "'" + words.front() + "' is not a command\n" +
         (meant.empty() ? listed : "did you mean " + meant + "?");
}

/// An unknown flag comes first, since it is often the cause of what else is wrong.
std::string complaintAbout(const CLI::App &app, const CLI::ParseError &error,
                           const JobFile &jobFile) {
  if (app.get_subcommands().empty())
    return complaintAboutCommand(app) + "\npartita --help describes the commands";
  const CLI::App &command = *app.get_subcommands().front();
  const std::string name = "partita " + command.get_name();
  const std::string help = "\n" + name + " --help lists the flags";
  const std::string flag = runtime::unknownFlag(command);
  if (flag.empty())
    return error.what() + ("\n" + jobFile.originsOfFlagsIn(error.what())) + help;
  const std::string problem = name + " has no flag " + flag;
  for (const CLI::App *other : app.get_subcommands({}))
    if (other->get_option_no_throw(flag))
      return problem + "\nit belongs to partita " + other->get_name() + help;
  const std::string meant = runtime::closestName(flag, runtime::flagsOf(command));
  return problem + (meant.empty() ? help : "\ndid you mean " + meant + "?");
}
} // namespace

std::variant<Options, Status> parseOptions(int argc, char **argv) {
  Options options;
  const llvm::StringRef first = argc > 1 ? argv[1] : "";
  if (llvm::any_of(pythonCommands, [&](PythonCommand each) { return first == each.name; })) {
    options.command = Command::Python;
    options.words.assign(argv + 1, argv + argc);
    return options;
  }
  CLI::App app("Partita compiles ONNX models into parallel executables.", "partita");
  app.formatter(std::make_shared<HelpFormatter>());
  app.require_subcommand(1);
  app.set_version_flag("--version", "partita " PARTITA_VERSION);
  app.footer("Example:\n  partita compile --help");
  JobFile jobFile;
  addCommands(app, options, jobFile);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &done) {
    app.exit(done);
    return Status::Done;
  } catch (const CLI::ParseError &error) {
    printError(complaintAbout(app, error, jobFile));
    return Status::BadInput;
  }
  options.jobFile = jobFile.path();
  return options;
}

} // namespace partita::driver
