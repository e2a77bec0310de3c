// The process that drives a live program. It asks for one entry after another, and names files for
// their data and results, so that every rank reads and writes as it does in any other job.
#pragma once

#include "core/execution/RunningJob.h"
#include "formats/RunPosition.h"

#include <cstdio>
#include <functional>
#include <memory>

namespace partita::runtime {

class Caller {
public:
  /// Collective.
  explicit Caller(const RunningJob &job);

  /// Collective. Answers requests until `takeBatch` has accepted the data of one that asks to
  /// train. Without that function, such a request is refused. Returns false once the caller has
  /// left.
  bool serve(const RunPosition &position,
             const std::function<void(const Options &)> &takeBatch = {});

private:
  /// Collective. Sends a line, and gives the next that arrives, or none.
  std::string exchange(const std::string &reply);

  const RunningJob &job;
  /// On the leader only.
  std::unique_ptr<std::FILE, int (*)(std::FILE *)> socket{nullptr, std::fclose};
};

} // namespace partita::runtime
