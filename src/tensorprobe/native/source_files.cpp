#include "tensorprobe/native/source_files.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe::by_hand {

SourceLine SourceFiles::completed(SourceLine source) {
  if (source.file != name_) {
    name_ = source.file;
    try {
      const InputFile file(name_, 16 * kMiB);
      text_ = file.read(0, file.size());
    } catch (const Error&) {
      text_.clear();
    }
  }
  std::string_view rest = text_;
  for (int64_t line = 1; line < source.line && !rest.empty(); ++line) {
    rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
  }
  if (source.line > 0) source.code = trimmed(rest.substr(0, rest.find('\n')));
  return source;
}

}  // namespace tensorprobe::by_hand
