// The spelling of `--shard`.
#include "partita/Plan/ShardPin.h"

#include "partita/Plan/Plan.h"
#include "partita/runtime/Glob.h"

namespace partita {

llvm::Expected<ShardPin> ShardPin::parse(llvm::StringRef text) {
  const auto [glob, value] = text.rsplit('=');
  unsigned dimension = 0;
  const bool isReplicated = value.trim() == "replicated";
  if (glob.empty() || (!isReplicated && value.trim().getAsInteger(10, dimension)))
    return refusal("--shard '" + text +
                   "' is not GLOB=DIMENSION or GLOB=replicated\n"
                   "'*.up.weight=1' splits the second dimension of those weights along tp");
  return ShardPin{glob.str(), isReplicated ? std::nullopt : std::optional(dimension)};
}

bool ShardPin::matches(llvm::StringRef name) const {
  return runtime::matches(glob, name.str().c_str());
}

} // namespace partita
