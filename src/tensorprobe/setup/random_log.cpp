#include "tensorprobe/setup/random_log.h"

#include <fmt/core.h>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe::setup {
namespace {

Path new_file_in(const Path& folder, const std::string& owner) {
  make_folders(folder);
  return folder / fmt::format("random_{}_{}.csv", owner, time_for_names());
}

// msprobe's name for it: torch_random.randn of torch.randn.
std::string api_name(std::string_view function) {
  const char* family = function.starts_with("random.")         ? "python"
                       : function.starts_with("np.")           ? "numpy"
                       : function.starts_with("mindspore.")    ? "mindspore"
                       : function.starts_with("torch.Tensor.") ? "tensor"
                       : function.starts_with("torch.nn.")     ? "functional"
                                                               : "torch";
  return fmt::format("{}_random.{}", family, function.substr(function.rfind('.') + 1));
}

}  // namespace

RandomLog::RandomLog(const Path& folder, const std::string& owner)
    : file_(new_file_in(folder, owner)) {
  file_.write(kByteOrderMark);
  write_row("api_name", "stack");
}

void RandomLog::add(const std::string& function, const std::vector<SourceLine>& stack) {
  std::string frames;
  for (SourceLine frame : stack) {
    frame.code = Secrets().cleaned(frame.code);
    frames += frame_text(frame) + " \n";
  }
  const std::string name = api_name(function);
  write_row(fmt::format("{}.{}", name, counts_[name]++), frames);
}

void RandomLog::write_row(std::string_view name, std::string_view stack) {
  CsvRows row;
  row.word(name);
  row.text(stack);
  row.end_row();
  file_.write(row.bytes());
  file_.flush();
}

}  // namespace tensorprobe::setup
