// How many adjacent columns of a kernel a GPU thread takes at once, so that it moves 16 bytes.
#pragma once

#include "dialects/Exec/Exec.h"

namespace partita::emit {

/// A view as a kernel walks it.
struct Walk {
  exec::Layout rows, columns;
  /// The start is a multiple of `alignment`, and a lookup's index adds a multiple of `jump`.
  int64_t alignment, jump;
  int64_t elementBytes;
};

struct Runs {
  /// A power of two. With 1, each column is on its own.
  int64_t length = 1;
  /// The runs of row r start where r * skew + column is a multiple of `length`.
  int64_t skew = 0;

  /// Whether each run of the view is one aligned vector.
  [[nodiscard]] bool suit(const Walk &walk) const;
};

/// The longest runs that suit most of the bytes moved. With `mayLeaveEdges`, a row may have single
/// columns before its first run and after its last.
Runs chooseRuns(llvm::ArrayRef<Walk> walks, int64_t columns, bool mayLeaveEdges);

} // namespace partita::emit
