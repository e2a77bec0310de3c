// A prefill leaves a prompt's last token to the next decoding step, and so needs no logits. What it
// writes past a prompt's end is overwritten before any token sees it.
#include "Rows.h"

#include "core/comm/Agreement.h"

#include <cmath>
#include <format>

namespace partita::runtime {

Rows::Rows(const RunningJob &job, Prompts &prompts)
    : job(job), prompts(prompts), executor(job, /*isTraining=*/false),
      groupSize(job.program.microBatchSize), rows(job.program.batchSize),
      admitted(rows.size() / groupSize), logits(portWith(job.program, Role::Logits)->shape[1]),
      bestLogProbabilities(groupSize), choices(2 * rows.size()),
      sampler(job.options.generation, std::ssize(logits)) {
  executor.writeSettings(1, 0);
}

bool Rows::isIdle() const {
  return std::ranges::all_of(rows, [](const Row &row) { return row.sample < 0; });
}

void Rows::forOwnGroups(const auto &visit) const {
  for (Index microBatch = 0; microBatch < job.microBatchCount(); ++microBatch)
    visit(microBatch, microBatch * job.world.replicaCount() + job.world.replica());
}

void Rows::write(Role role, Index microBatch, std::span<const Index> values) {
  if (const Port *port = portWith(job.program, role); port && job.arena.holds(port->slot))
    job.arena.write(job.arena.address(port->slot, microBatch), std::as_bytes(values));
}

template <class T> void Rows::read(Role role, Index microBatch, Index first, std::span<T> values) {
  const std::byte *start = job.arena.address(portWith(job.program, role)->slot, microBatch);
  job.arena.read(start + first * sizeof(T), std::as_writable_bytes(values));
}

void Rows::admit() {
  while (admitOnePerGroup()) {
    forOwnGroups([&](Index microBatch, Index group) {
      write(Role::CacheRow, microBatch, {&admitted[group], 1});
    });
    encode();
    prefill();
  }
}

bool Rows::admitOnePerGroup() {
  const Index before = nextSample;
  for (Index group = 0; group < std::ssize(admitted); ++group) {
    const std::span own = std::span(rows).subspan(group * groupSize, groupSize);
    const auto free = std::ranges::find(own, -1, &Row::sample);
    const bool admits = free != own.end() && nextSample < prompts.sampleCount();
    admitted[group] = admits ? free - own.begin() : -1;
    if (admits) {
      free->sample = nextSample++;
      free->logProbabilities.clear();
      prompts.read(free->sample, free->tokens);
    }
  }
  return nextSample > before;
}

void Rows::encode() {
  const Entry *entry = job.program.entryFor(EntryKind::Encode);
  if (!entry)
    return;
  together(job.world, "an encoder's inputs to be read", [&] {
    // A group with no new row stores nothing, but must still have valid inputs.
    forOwnGroups([&](Index microBatch, Index group) {
      const Index place = admitted[group];
      prompts.loadContext(place < 0 ? nextSample - 1 : rows[group * groupSize + place].sample,
                          microBatch);
    });
  });
  executor.run(*entry);
}

/// An entry that would be more than half empty gives way to several runs of a shorter one.
const Entry &Rows::prefillFor(Index tokenCount) const {
  const Entry *chosen = job.program.entryFor(EntryKind::Prefill, tokenCount);
  const Index tooLong = chosen->length;
  for (const Entry &entry : job.program.entries)
    if (tooLong > 2 * tokenCount && entry.kind == EntryKind::Prefill && entry.length < tooLong &&
        (chosen->length == tooLong || entry.length > chosen->length))
      chosen = &entry;
  return *chosen;
}

void Rows::prefill() {
  const auto promptOf = [&](Index group) {
    const Index place = admitted[group];
    return place < 0 ? std::span<const Index>() : rows[group * groupSize + place].tokens;
  };
  Index end = 0;
  for (Index group = 0; group < std::ssize(admitted); ++group)
    end = std::max(end, std::ssize(promptOf(group)) - 1);
  // No token at the last position is ever read, so padding that runs past the end may pile up
  // there.
  const Index last = job.program.cacheLength() - 1;
  for (Index done = 0; done < end && job.program.entryFor(EntryKind::Prefill);) {
    const Entry &entry = prefillFor(end - done);
    forOwnGroups([&](Index microBatch, Index group) {
      const std::span<const Index> prompt = promptOf(group);
      tokens.clear();
      positions.clear();
      for (Index position = done; position < done + entry.length; ++position) {
        tokens.push_back(position < std::ssize(prompt) ? prompt[position] : 0);
        positions.push_back(std::min(position, last));
      }
      write(Role::Tokens, microBatch, tokens);
      write(Role::Positions, microBatch, positions);
    });
    executor.run(entry);
    done += entry.length;
  }
}

void Rows::decode() {
  forOwnGroups([&](Index microBatch, Index group) {
    tokens.clear();
    positions.clear();
    for (const Row &row : std::span(rows).subspan(group * groupSize, groupSize)) {
      tokens.push_back(row.sample < 0 ? 0 : row.tokens.back());
      positions.push_back(row.sample < 0 ? 0 : std::ssize(row.tokens) - 1);
    }
    write(Role::Tokens, microBatch, tokens);
    write(Role::Positions, microBatch, positions);
  });
  executor.run(*job.program.entryFor(EntryKind::Decode));

  std::ranges::fill(choices, 0);
  if (job.readsOutputs())
    forOwnGroups([&](Index microBatch, Index group) { choose(microBatch, group); });
  sumOverRanks(job.world, "the next tokens to be chosen", choices);
  for (const double *choice = choices.data(); Row &row : rows) {
    const double token = *choice++, logProbability = *choice++;
    if (row.sample < 0)
      continue;
    if (!std::isfinite(logProbability))
      throw SharedError(failure(std::format("the logits of sample {} are not finite at position {}",
                                            row.sample, row.tokens.size() - 1),
                                "check the weights, or compile with a wider --precision"));
    row.tokens.push_back(static_cast<Index>(token));
    row.logProbabilities.push_back(static_cast<float>(logProbability));
  }
}

void Rows::choose(Index microBatch, Index group) {
  tokens.resize(groupSize);
  read(Role::BestToken, microBatch, 0, std::span(tokens));
  read(Role::BestLogProbability, microBatch, 0, std::span(bestLogProbabilities));
  for (Index place = 0, number = group * groupSize; place < groupSize; ++place, ++number) {
    const Row &row = rows[number];
    Index token = tokens[place];
    double logProbability = bestLogProbabilities[place];
    if (row.sample >= 0 && job.options.generation.temperature > 0 &&
        std::isfinite(logProbability)) {
      read(Role::Logits, microBatch, place * std::ssize(logits), std::span(logits));
      token = sampler.draw(logits, Hash()
                                       .addText("token")
                                       .add(job.options.seed)
                                       .add(row.sample)
                                       .add(row.logProbabilities.size()));
      logProbability += logits[token] - logits[tokens[place]];
    }
    choices[2 * number] = static_cast<double>(token);
    choices[2 * number + 1] = logProbability;
  }
}

} // namespace partita::runtime
