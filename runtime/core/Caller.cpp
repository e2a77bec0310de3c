// A request is a line with a JSON array: an entry's kind, and then flags. Whenever the program is
// ready for one, it sends a line with its `step`, and with the `error` or the score of the last.
#include "Caller.h"

#include "Evaluation.h"
#include "core/comm/Agreement.h"
#include "partita/runtime/Hash.h"

#include <nlohmann/json.hpp>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>
#include <format>

namespace partita::runtime {
namespace {

using Json = nlohmann::json;
constexpr const char *operation = "the caller's next request";

struct Request {
  EntryKind kind;
  Options options;
};

Request parse(const RunningJob &job, const std::string &line, Index step) {
  const std::vector<std::string> words = Json::parse(line);
  const std::optional<EntryKind> kind = enumNamed<EntryKind>(words.at(0));
  constexpr std::array offered{EntryKind::Train, EntryKind::Evaluate, EntryKind::Infer,
                               EntryKind::Decode};
  if (!kind || std::ranges::count(offered, *kind) == 0 || !job.program.entryFor(*kind))
    throw badInput(
        std::format("this program cannot {}", kind == EntryKind::Decode ? "generate" : words[0]));
  Options own = job.options;
  // Each step draws other answers.
  if (step > 0)
    own.seed = Hash().add(own.seed).add(step).value();
  return {*kind, parseRequest(job.program, *kind, own, {words.begin() + 1, words.end()})};
}

void evaluate(const RunningJob &job, const Options &asked, const RunPosition &position,
              Json &reply) {
  Samples data = makeTogether(job.world, operation,
                              [&] { return Samples(asked.data, job.program, asked.reading); });
  const Score score = Evaluator(job, data).score(position.averaging, [] { return true; }).value();
  reply["loss"] = score.loss;
  if (score.accuracy)
    reply["accuracy"] = *score.accuracy;
}

void writeOutputs(const RunningJob &job, const Request &request) {
  Trace trace(job.program, request.options, job.world);
  const RunningJob asked{job.program, request.options, job.world, job.arena, trace};
  request.kind == EntryKind::Decode ? generate(asked) : infer(asked);
}

} // namespace

Caller::Caller(const RunningJob &job) : job(job) {
  onLeader(job.world, "the caller to be reached", [&] {
    const std::string &path = job.options.caller;
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    if (path.copy(address.sun_path, sizeof(address.sun_path) - 1) < path.size())
      throw badInput("--caller " + path + ": the path is too long for a socket");
    socket.reset(::fdopen(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "r"));
    if (!socket || ::connect(::fileno(socket.get()), reinterpret_cast<sockaddr *>(&address),
                             sizeof(address)) != 0)
      throw badInput(std::format("--caller {}: {}", path, std::strerror(errno)),
                     "rank 0 must run on the caller's machine");
  });
}

std::string Caller::exchange(const std::string &reply) {
  std::string line;
  onLeader(job.world, operation, [&] {
    if (::send(::fileno(socket.get()), reply.data(), reply.size(), MSG_NOSIGNAL) < 0)
      return;
    for (int next = std::fgetc(socket.get()); next != EOF && next != '\n';
         next = std::fgetc(socket.get()))
      line += static_cast<char>(next);
  });
  line.resize(leadersValue(job.world, operation, line.size()));
  broadcast(job.world, operation, 0, std::as_writable_bytes(std::span(line)));
  return line;
}

bool Caller::serve(const RunPosition &position,
                   const std::function<void(const Options &)> &takeBatch) {
  for (Json reply;;) {
    reply["step"] = position.step;
    const std::string line = exchange(
        std::exchange(reply, {}).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
    if (line.empty())
      return false;
    try {
      const Request request =
          makeTogether(job.world, operation, [&] { return parse(job, line, position.step); });
      if (request.kind == EntryKind::Train && !takeBatch)
        throw SharedError(badInput(std::format("the run has ended, at step {}", position.step),
                                   "start it again with more steps"));
      if (request.kind == EntryKind::Train) {
        takeBatch(request.options);
        return true;
      }
      request.kind == EntryKind::Evaluate ? evaluate(job, request.options, position, reply)
                                          : writeOutputs(job, request);
    } catch (const SharedError &error) {
      reply = {{"error", error.what()}, {"status", error.status()}};
    }
  }
}

} // namespace partita::runtime
