// `partita plan` and `partita compile`.
#include "Commands.h"
#include "Compilation.h"
#include "Flags/ByteSizes.h"
#include "Flags/Messages.h"
#include "Largest.h"
#include "Report.h"
#include "partita/Build/Build.h"
#include "partita/Files/Writing.h"
#include "partita/Plan/PlanFile.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <filesystem>

using namespace mlir;
namespace fs = llvm::sys::fs;

namespace partita::driver {

namespace {
/// The IR after each phase, kept until the whole compile has succeeded.
class PhaseTexts {
public:
  auto collector() {
    return [this](StringRef name, ModuleOp module) {
      auto &[file, text] =
          texts.emplace_back(llvm::formatv("{0:02}-{1}.mlir", texts.size() + 1, name), "");
      llvm::raw_string_ostream out(text);
      module.print(out, OpPrintingFlags().assumeVerified());
      out << "\n";
    };
  }

  [[nodiscard]] llvm::Error write(StringRef folder) const {
    if (const std::error_code code = fs::create_directories(folder))
      return llvm::createFileError(folder, code);
    for (const auto &[file, text] : texts)
      if (llvm::Error error = writeFile(folder + "/" + file, text))
        return error;
    return llvm::Error::success();
  }

private:
  std::vector<std::pair<std::string, std::string>> texts;
};

llvm::Error checkOutput(StringRef flag, StringRef path, bool isFolder) {
  if (path.empty())
    return llvm::Error::success();
  const std::string given = (flag + " " + path).str();
  const StringRef parent = llvm::sys::path::parent_path(path.rtrim('/'));
  if (!parent.empty() && !fs::is_directory(parent))
    return refusal(given + ": the folder " + parent + " does not exist");
  if (fs::exists(path) && fs::is_directory(path) != isFolder)
    return refusal(given + (isFolder ? " is a file, and this output is a folder" : " is a folder"));
  return llvm::Error::success();
}

/// Also if neither exists yet.
bool areOneFile(StringRef a, StringRef b) {
  const auto resolve = [](StringRef path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path.str(), ignored),
                                             ignored);
  };
  return !a.empty() && !b.empty() && resolve(a) == resolve(b);
}

/// The model's own files are known only once it has been read.
llvm::Error checkOutputsSpareOtherFiles(const Options &options) {
  const StringRef cluster = fs::exists(options.clusterName) ? StringRef(options.clusterName) : "";
  // `plan` may save a plan in the place of the one that it has read.
  const StringRef keptPlan = options.command == Command::Plan ? "" : StringRef(options.planFile);
  const SmallVector<std::tuple<StringRef, StringRef, StringRef>> clashes = {
      {options.output, "--cluster", cluster},
      {options.pageFile, "--cluster", cluster},
      {options.output, "--config", options.jobFile},
      {options.pageFile, "--config", options.jobFile},
      {options.output, "--plan", keptPlan},
      {options.pageFile, "--plan", options.planFile},
      {options.pageFile, "-o", options.output}};
  for (const auto &[output, flag, path] : clashes)
    if (areOneFile(output, path))
      return refusal(output + " would overwrite the file of " + flag +
                     "\nchoose another name for the output");
  return llvm::Error::success();
}

void printLargest(const Largest &largest) {
  const Job &job = largest.options.job;
  const int64_t planned =
      job.sizes.contains(largest.name) ? job.sizes.at(largest.name) : job.batchSize;
  llvm::outs() << llvm::formatv("largest    {0}{1}={2}\n",
                                largest.size ? "" : "none fits; the closest is ", largest.name,
                                planned);
}

/// The elements of the trained weights, and those of the frozen ones.
std::pair<int64_t, int64_t> countParameters(ModuleOp normalized) {
  int64_t trained = 0, frozen = 0;
  for (graph::StateOp state : normalized.getOps<graph::StateOp>())
    if (state.getKind() == graph::StateKind::Weight)
      trained += state.getTensorType().getNumElements();
    else if (graph::isFixedWeight(state) && !state.getIsAdded())
      frozen += state.getTensorType().getNumElements();
  return {trained, frozen};
}

Status conclude(const Options &options, const Compilation &compilation, const Planned &planned,
                const Largest *largest = nullptr) {
  const Realization &best = planned.outcome.best;
  const Strategy &strategy = best.plan.strategy;
  llvm::json::Object facts =
      options.json ? planReport(planned, compilation.subject()) : llvm::json::Object();
  const Job job = compilation.subject().job;
  llvm::json::Object sizes;
  for (const auto &[name, size] : job.sizes)
    sizes[llvm::json::fixUTF8(name)] = size;
  facts["batch"] = job.batchSize;
  facts["dims"] = std::move(sizes);
  facts["precision"] = runtime::enumName(job.precision);
  const auto [trained, frozen] = countParameters(compilation.subject().normalized);
  facts["trained_parameters"] = job.trains() ? trained : 0;
  facts["parameters"] = trained + frozen;
  if (job.trains() && !job.freeze.empty() && !options.json)
    printNote(llvm::formatv("{0:N} of {1:N} parameters are trained", trained, trained + frozen));
  if (largest)
    facts["largest"] = largest->size;
  if (largest && !options.json)
    printLargest(*largest);
  if (options.json)
    llvm::outs() << llvm::formatv("{0:2}\n", llvm::json::Value(std::move(facts)));
  else if (options.command == Command::Plan || !best.fits())
    printPlan(planned, compilation.subject(), llvm::outs());
  else
    llvm::outs() << llvm::formatv("wrote {0} for {1} rank{2} of {3}: {4}\n", options.output,
                                  best.rankCount(), best.rankCount() == 1 ? "" : "s",
                                  formatBytes(best.peakBytes()), strategy.str());
  if (options.command == Command::Compile && planned.platform.cluster.hasGpus() && best.fits() &&
      options.job.precision == Precision::Fp32)
    printNote("this program computes in fp32, without tensor cores; 'partita plan' says what "
              "--precision bf16 would gain");
  if (best.fits())
    return Status::Done;
  llvm::outs().flush();
  printError(llvm::formatv(
      "no plan fits: the closest needs {0} on a rank that has {1}, which is {2} too much",
      formatBytes(best.tightest().demand().first), formatBytes(best.tightest().demand().second),
      formatBytes(best.excessBytes())));
  // A remedy takes further searches, which a script would not want to wait for.
  if (!options.json)
    for (const std::string &remedy : remediesFor(planned, compilation.subject()))
      printNote(remedy);
  if (!options.cluster && options.memoryBytes == 0)
    printNote("the ranks share this machine's memory; for others, give --cluster or --memory");
  return Status::DoesNotFit;
}

Status planAndReport(const Options &options, MLIRContext &context,
                     const Largest *largest = nullptr) {
  const FailureOr<Compilation> compilation = Compilation::open(options, context);
  const FailureOr<Planned> planned =
      failed(compilation) ? FailureOr<Planned>() : compilation->plan();
  if (failed(planned))
    return Status::BadInput;
  const Realization &best = planned->outcome.best;
  const runtime::PlanSubject subject = compilation->describe();
  if (!options.output.empty() && best.fits() &&
      failed(report(writeFile(options.output, printPlan(toStored(best.plan), &subject)))))
    return Status::Failed;
  if (!options.pageFile.empty() &&
      failed(
          report(writeFile(options.pageFile, planPage(*planned, compilation->subject(),
                                                      llvm::sys::path::filename(options.model))))))
    return Status::Failed;
  return conclude(options, *compilation, *planned, largest);
}
} // namespace

Status runPlan(const Options &options, MLIRContext &context) {
  if (failed(report(checkOutput("-o", options.output, false))) ||
      failed(report(checkOutput("--html", options.pageFile, false))) ||
      failed(report(checkOutputsSpareOtherFiles(options))))
    return Status::BadInput;
  if (options.largest.empty())
    return planAndReport(options, context);
  const FailureOr<Largest> largest = findLargest(options, context);
  return failed(largest) ? Status::BadInput : planAndReport(largest->options, context, &*largest);
}

Status runCompile(const Options &options, MLIRContext &context) {
  if (failed(report(checkOutput("-o", options.output,
                                options.emit != Emit::Executable || options.bundles))) ||
      failed(report(checkOutputsSpareOtherFiles(options))) ||
      failed(report(checkProcessor(options.processor, options.target))) ||
      (options.emit == Emit::Executable && failed(report(checkTargetIsBuilt(options.target)))))
    return Status::BadInput;
  PhaseTexts phases;
  DefaultTimingManager clock;
  clock.setEnabled(options.timesPasses);
  TimingScope timing = clock.getRootScope();
  Observer observer;
  if (options.emit == Emit::Mlir)
    observer.see = phases.collector();
  if (options.timesPasses || !options.printedPasses.empty())
    observer.instrument = [&](PassManager &manager) {
      const auto isPrinted = [&](Pass *pass, Operation *) {
        return llvm::is_contained(options.printedPasses, pass->getArgument());
      };
      manager.enableIRPrinting(nullptr, isPrinted, /*printModuleScope=*/false,
                               /*printAfterOnlyOnChange=*/false);
      manager.enableTiming(timing);
    };
  const FailureOr<Compilation> compilation = Compilation::open(options, context, observer);
  const FailureOr<Planned> planned =
      failed(compilation) ? FailureOr<Planned>() : compilation->plan(observer);
  if (failed(planned))
    return Status::BadInput;
  const Realization &best = planned->outcome.best;

  auto write = [&] {
    if (options.emit == Emit::Mlir)
      return report(phases.write(options.output));
    if (options.bundles)
      return failure(
          failed(report(checkWrite(options.output, fs::create_directory(options.output)))) ||
          failed(compilation->writeExecutable(best, options.target, options.output + "/program")));
    return options.emit == Emit::Source
               ? compilation->writeSource(best, options.output)
               : compilation->writeExecutable(best, options.target, options.output);
  };
  if (best.fits() && failed(write()))
    return Status::BadInput;
  const Status status = conclude(options, *compilation, *planned);
  return status == Status::Done && options.bundles
             ? runPython({"bundle", options.output, std::to_string(best.rankCount())})
             : status;
}

} // namespace partita::driver
