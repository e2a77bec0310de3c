// Writes outputs all at once, or not at all. Every error names its path.
#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

namespace partita {

/// Success, or an error that names `path`.
llvm::Error checkWrite(const llvm::Twine &path, std::error_code code);
/// Flushes `out`, and turns a full disk or the like into an error.
llvm::Error checkWrite(const llvm::Twine &path, llvm::raw_fd_ostream &out);

/// Replaces `path` by what `write` gives. "-" for the standard output, a device and a pipe cannot
/// be replaced, and are written to.
llvm::Error writeFile(const llvm::Twine &path,
                      llvm::function_ref<llvm::Error(llvm::raw_fd_ostream &)> write);
llvm::Error writeFile(const llvm::Twine &path, llvm::StringRef contents);

/// Calls `body` with the absolute path of a new, hidden folder in `parent`, and then removes that
/// folder. An output is made there, and renamed into place.
llvm::Error withStagingFolder(llvm::StringRef parent,
                              llvm::function_ref<llvm::Error(llvm::StringRef)> body);

} // namespace partita
