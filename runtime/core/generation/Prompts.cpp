// An encoder's tokens move to the start of their row, so that their padding changes no position.
#include "Prompts.h"

#include "core/execution/Batches.h"
#include "partita/runtime/Error.h"
#include "partita/runtime/Glob.h"

#include <format>

namespace partita::runtime {
namespace {

const std::string maskName = "attention_mask";

} // namespace

const Port *portWith(const Program &program, Role role) {
  for (const std::span<const Port> ports : {program.inputs, program.outputs})
    if (const auto found = std::ranges::find(ports, role, &Port::role); found != ports.end())
      return &*found;
  return nullptr;
}

Prompts::Prompts(const RunningJob &job) : job(job) {
  const Options &options = job.options;
  DataFile file = openData(options.data, [&](std::string_view name) {
    return name == maskName || std::ranges::count(job.program.inputs, name, &Port::name) > 0;
  });
  checkOrigin(options.data, file, {.tokenizer = job.program.sequence.tokenizer}, options.reading);
  std::erase_if(file.tensors, [&](const auto &entry) {
    return matchesAny(options.reading.ignored, entry.first.c_str());
  });
  for (const Port &input : job.program.inputs) {
    if (input.role || job.program.optimizer)
      continue;
    if (input.name == maskName)
      maskPort = &input;
    else if (!textPort && input.isRow() && input.type < ElementType::F16)
      textPort = &input;
    else
      otherPorts.push_back(input);
  }
  if (textPort)
    bindText(file);
  else if (maskPort)
    otherPorts.push_back(*maskPort);
  if (!otherPorts.empty())
    count(others.emplace(options.data, otherPorts, Sequence(), options.reading).sampleCount());
  bindPrompts(file);
}

void Prompts::bindText(const DataFile &file) {
  const Index length = textPort->shape[0];
  text.emplace(job.options.data, file.tensors, textPort->name, maskName,
               padTokenOf(job.program.sequence, job.options.reading));
  text->check(length, std::format("the encoder takes {}", length), textPort->indexLimit);
  count(text->sampleCount());
  for (Index sample = 0; !maskPort && sample < samples; ++sample)
    if (text->read(sample, row); std::ssize(row) < length)
      throw badInput(std::format("{}: sample {} would have padding that its tokens see, as the "
                                 "model takes no attention_mask",
                                 job.options.data, sample));
}

void Prompts::bindPrompts(const DataFile &file) {
  const Options &options = job.options;
  const Port &tokens = *portWith(job.program, Role::Tokens);
  const bool hasEncoder = samples > 0;
  if (hasEncoder && !file.tensors.contains(tokens.name)) {
    const Index start = options.generation.startToken;
    if (start < 0 || (tokens.indexLimit > 0 && start >= tokens.indexLimit))
      throw badInput(std::format("{}: it has no '{}', and the decoder has no token to begin with",
                                 options.data, tokens.name),
                     "give --start-token ID, with one of the model's tokens");
    return;
  }
  // A decoder often begins with the encoder's padding token.
  prompts.emplace(options.data, file.tensors, tokens.name,
                  hasEncoder && tokens.name == std::string_view("decoder_input_ids")
                      ? "decoder_" + maskName
                      : maskName,
                  hasEncoder ? -1 : padTokenOf(job.program.sequence, options.reading));
  const Index length = job.program.cacheLength();
  prompts->check(length - 1, std::format("prompt and answer together may have {}", length),
                 tokens.indexLimit);
  count(prompts->sampleCount());
}

void Prompts::count(Index own) {
  if (samples > 0 && own != samples)
    throw badInput(std::format("{}: some of its tensors have {} samples, and others {}",
                               job.options.data, samples, own));
  samples = own;
}

void Prompts::read(Index sample, std::vector<Index> &tokens) {
  if (prompts)
    prompts->read(sample, tokens);
  else
    tokens.assign(1, job.options.generation.startToken);
}

void Prompts::writeRow(const Port &port, std::span<const Index> values, Index microBatch) {
  if (!job.arena.holds(port.slot))
    return;
  std::byte *target = job.arena.address(port.slot, microBatch);
  const Index width = bytesOf(port.type);
  for (Index position = 0; position < port.shape[0]; ++position, target += width) {
    const Index value = position < std::ssize(values) ? values[position] : 0;
    if (convertElements(StoredType::I64, &value, port.type, job.arena.forWriting(target, width), 1))
      throw badInput(std::format("the input '{}' cannot hold {}", port.name, value));
  }
}

void Prompts::loadContext(Index sample, Index microBatch) {
  if (text) {
    text->read(sample, row);
    writeRow(*textPort, row, microBatch);
    std::ranges::fill(row, 1);
    if (maskPort)
      writeRow(*maskPort, row, microBatch);
  }
  for (std::size_t input = 0; others && input < otherPorts.size(); ++input)
    if (const Port &port = otherPorts[input]; job.arena.holds(port.slot))
      loadSample(job.arena, *others, input, sample, job.arena.address(port.slot, microBatch));
}

} // namespace partita::runtime
