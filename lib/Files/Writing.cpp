// An output is made under a hidden name beside its place, and then renamed.
#include "partita/Files/Writing.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"

using namespace llvm;

namespace partita {
namespace {

/// LLVM's own unique names, and so its `writeToOutput`, would also replace each '%' in `parent`.
SmallString<128> draftIn(StringRef parent) {
  SmallString<128> draft(parent);
  sys::path::append(draft, ".partita-" + utohexstr(sys::Process::GetRandomNumber()));
  return draft;
}

/// Errors name `path`, which is what the user knows `file` as.
Error writeTo(StringRef file, sys::fs::CreationDisposition disposition, StringRef path,
              function_ref<Error(raw_fd_ostream &)> write) {
  std::error_code code;
  raw_fd_ostream out(file, code, disposition);
  if (code)
    return checkWrite(path, code);
  Error error = write(out);
  // A network's file system may report a full disk only now.
  if (file != "-")
    out.close();
  return joinErrors(std::move(error), checkWrite(path, out));
}

} // namespace

Error checkWrite(const Twine &path, std::error_code code) {
  if (!code)
    return Error::success();
  return createStringError(code, "cannot write " + path + ": " + code.message());
}

Error checkWrite(const Twine &path, raw_fd_ostream &out) {
  out.flush();
  const std::error_code code = out.error();
  out.clear_error();
  return checkWrite(path, code);
}

Error writeFile(const Twine &path, function_ref<Error(raw_fd_ostream &)> write) {
  const std::string target = path.str();
  if (sys::fs::file_status status;
      target == "-" || (!sys::fs::status(target, status) && sys::fs::is_other(status)))
    return writeTo(target, sys::fs::CD_OpenExisting, target, write);

  const SmallString<128> draft = draftIn(sys::path::parent_path(target));
  sys::RemoveFileOnSignal(draft);
  const auto removeDraft = make_scope_exit([&] {
    (void)sys::fs::remove(draft);
    sys::DontRemoveFileOnSignal(draft);
  });
  if (Error error = writeTo(draft, sys::fs::CD_CreateNew, target, write))
    return error;
  return checkWrite(target, sys::fs::rename(draft, target));
}

Error writeFile(const Twine &path, StringRef contents) {
  return writeFile(path, [&](raw_fd_ostream &out) {
    out << contents;
    return Error::success();
  });
}

Error withStagingFolder(StringRef parent, function_ref<Error(StringRef)> body) {
  // An absolute path cannot be taken for a compiler's flag.
  SmallString<128> folder = draftIn(parent);
  if (Error error = checkWrite(parent, sys::fs::make_absolute(folder)))
    return error;
  if (Error error = checkWrite("in " + (parent.empty() ? "." : parent),
                               sys::fs::create_directory(folder, /*IgnoreExisting=*/false)))
    return error;
  Error result = body(folder);
  return joinErrors(std::move(result), checkWrite(folder, sys::fs::remove_directories(folder)));
}

} // namespace partita
