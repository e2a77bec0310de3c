// A folder takes a checkpoint's name only when it is complete and on disk, and loses that name
// before any of it is removed, so a job may be killed at any moment.
#include "Checkpoints.h"

#include "Agreement.h"
#include "TensorIO.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <format>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "checkpoint-";
constexpr const char *operation = "a checkpoint to be saved";

fs::path formerBestLink(const std::string &run, Index step) {
  return fs::path(run) / std::format("former-best-{:08}", step);
}

/// A tensor that no rank holds never changes, and is left out.
std::vector<const Tensor *> tensorsToSave(const Program &program, TensorRole role) {
  std::vector<const Tensor *> tensors;
  for (const Tensor &tensor : program.tensors)
    if (tensor.role == role && homeOf(program, tensor))
      tensors.push_back(&tensor);
  return tensors;
}

SafetensorsLayout layOut(std::span<const Tensor *const> tensors) {
  std::vector<SafetensorsLayout::Entry> entries;
  for (const Tensor *tensor : tensors)
    entries.push_back({tensor->name, tensor->type, {tensor->shape.begin(), tensor->shape.end()}});
  return {std::move(entries), checkpointFormat};
}

/// Collective. Returns the file still open, since closing may wait for a network file system.
std::shared_ptr<File> saveTensors(const Job &job, TensorRole role, const std::string &path,
                                  Manifest::Checksums &checksums) {
  const std::vector<const Tensor *> tensors = tensorsToSave(job.program, role);
  const SafetensorsLayout layout = layOut(tensors);
  onLeader(job.world, operation, [&] { layout.create(path); });

  std::shared_ptr<File> file;
  std::vector<std::uint64_t> sums;
  together(job.world, operation, [&] {
    file = std::make_shared<File>(path, File::Mode::Update);
    TensorIO io(job);
    for (const Tensor *tensor : tensors)
      sums.push_back(io.save(*tensor, *file, layout.offsetOf(tensor->name)));
  });
  sumOverRanks(job.world, operation, sums);
  for (std::size_t index = 0; index < tensors.size(); ++index)
    checksums[tensors[index]->name] = sums[index];
  return file;
}

} // namespace

std::string checkpointPath(const std::string &run, Index step) {
  return fs::path(run) / std::format("{}{:08}", prefix, step);
}

std::vector<Index> savedSteps(const std::string &run) {
  std::vector<Index> steps;
  for (const fs::directory_entry &entry : fs::directory_iterator(run)) {
    const fs::path &path = entry.path();
    const std::string name = path.filename();
    Index step = 0;
    if (name.starts_with(prefix))
      std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    if (step >= 0 && path == checkpointPath(run, step))
      steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

CheckpointWriter::CheckpointWriter(const Job &job, RunIdentity identity)
    : job(job), draftPath(fs::path(job.options.out) / "draft.partial"),
      discardedPath(fs::path(job.options.out) / "discarded.partial") {
  manifest.identity = std::move(identity);
}

void CheckpointWriter::save(const RunPosition &position) {
  commit();
  manifest.position = position;
  discardingOnError([&] { writeDraft(); });
}

void CheckpointWriter::writeDraft() {
  onLeader(job.world, operation, [&] {
    if (removal.valid())
      removal.get();
    for (const std::string &path : {draftPath, discardedPath})
      fs::remove_all(path); // What a killed job left.
    fs::create_directory(draftPath);
  });
  const fs::path draft = draftPath;
  const std::array files = {
      saveTensors(job, TensorRole::Weight, draft / weightsFileName, manifest.weights),
      saveTensors(job, TensorRole::Optimizer, draft / optimizerFileName, manifest.optimizerState)};
  flush = std::async(std::launch::async, [files] {
    for (const std::shared_ptr<File> &file : files)
      file->sync();
  });
}

bool CheckpointWriter::isFlushing() const {
  return flush.valid() && flush.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void CheckpointWriter::commit() {
  if (!flush.valid())
    return;
  discardingOnError([&] {
    together(job.world, operation, [&] { await(job.world, std::move(flush)); });
    onLeader(job.world, operation, [&] { publishDraft(); });
  });
}

void CheckpointWriter::publishDraft() {
  const std::string &run = job.options.out;
  writeManifest(fs::path(draftPath) / manifestFileName, manifest);
  commitRename(draftPath, checkpointPath(run, manifest.position.step));

  const Index best = manifest.position.history.bestStep;
  linkBest(best);

  std::vector<Index> steps = savedSteps(run);
  std::erase_if(steps, [&](Index step) { return step < firstRemovable; });
  for (Index old = 0; job.options.keep > 0 && old < std::ssize(steps) - job.options.keep; ++old) {
    if (steps[old] == best || fs::is_symlink(formerBestLink(run, steps[old])))
      continue;
    const fs::path path = checkpointPath(run, steps[old]);
    fs::create_directory(discardedPath);
    commitRename(path, discardedPath / path.filename());
  }
  removal = std::async(std::launch::async, [path = discardedPath] { fs::remove_all(path); });
}

void CheckpointWriter::markBest(Index step) {
  onLeader(job.world, operation, [&] { linkBest(step); });
}

std::string CheckpointWriter::keepFormerBest(Index step) {
  const fs::path link = formerBestLink(job.options.out, step);
  const fs::path target = checkpointPath(job.options.out, step);
  onLeader(job.world, operation, [&] {
    std::error_code error;
    if (!fs::is_symlink(link))
      fs::create_directory_symlink(target.filename(), link, error);
    if (error)
      job.warn(std::format("{}: cannot link it: {}; copy {} before --keep removes it",
                           link.string(), error.message(), target.string()));
  });
  return link;
}

bool CheckpointWriter::exists(Index step) const {
  bool isThere = false;
  onLeader(job.world, operation,
           [&] { isThere = fs::exists(checkpointPath(job.options.out, step)); });
  return leadersValue(job.world, operation, isThere);
}

void CheckpointWriter::linkBest(Index step) const {
  const fs::path link = fs::path(job.options.out) / "best", draft = link.string() + ".partial";
  const fs::path target = checkpointPath(job.options.out, step);
  std::error_code error;
  if (step < 0 || !fs::exists(target)) {
    if (fs::is_symlink(link))
      fs::remove(link);
    return;
  }
  if (fs::read_symlink(link, error) == target.filename())
    return;
  fs::remove(draft);
  if (fs::create_directory_symlink(target.filename(), draft, error); !error)
    fs::rename(draft, link, error);
  if (error)
    job.warn(std::format("{}: cannot link it: {}; the best checkpoint is {}", link.string(),
                         error.message(), target.string()));
}

void CheckpointWriter::discardingOnError(const std::function<void()> &work) {
  try {
    work();
  } catch (const SharedError &) {
    std::error_code ignored; // The first error is the one to report.
    if (job.isLeader())
      fs::remove_all(draftPath, ignored);
    throw;
  }
}

} // namespace partita::runtime
