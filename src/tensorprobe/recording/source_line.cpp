#include "tensorprobe/recording/source_line.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace tensorprobe {

bool is_framework(std::string_view frame) {
  // Outside the installed packages, as in a build from source, a folder "torch" may be the user's.
  constexpr auto kFolders = std::to_array<std::string_view>(
      {"-packages/torch/", "-packages/torch_npu/", "-packages/mindspore/", "-packages/msprobe/",
       "/torch/_", "/torch/overrides.py", "/torch/functional.py", "/torch/nn/", "/torch/autograd/",
       "/torch/optim/", "/torch/amp/", "/torch/distributed/", "/torch/utils/_",
       "/torch/utils/checkpoint.py", "/torch/utils/data/", "/mindspore/common/", "/mindspore/ops/",
       "/mindspore/mint/", "/mindspore/nn/"});
  const std::string_view place = frame.substr(0, frame.find('\n'));
  return std::ranges::any_of(
      kFolders, [&](std::string_view folder) { return place.find(folder) != std::string::npos; });
}

SourceLine parse_frame(std::string_view frame) {
  constexpr std::string_view kFile = "File ";
  constexpr std::string_view kLine = ", line ";
  constexpr std::string_view kIn = ", in ";
  constexpr std::string_view kCode = ", \n ";
  const size_t code = std::min(frame.find(kCode), frame.size());
  const size_t in = frame.substr(0, code).rfind(kIn);
  const size_t line = frame.substr(0, in).rfind(kLine);
  if (!frame.starts_with(kFile) || in == std::string::npos || line == std::string::npos) return {};
  const auto between = [&](size_t begin, size_t end) {
    return std::string(begin < end ? frame.substr(begin, end - begin) : "");
  };
  return {between(kFile.size(), line), parse_index(between(line + kLine.size(), in)).value_or(0),
          between(in + kIn.size(), code), between(code + kCode.size(), frame.size())};
}

std::string frame_text(const SourceLine& source) {
  return fmt::format("File {}, line {}, in {}, \n {}", source.file, source.line, source.function,
                     source.code);
}

std::string short_location(const SourceLine& source) {
  if (source.file.empty()) return {};
  const auto is_slash = [](char letter) { return letter == '/' || letter == '\\'; };
  std::string text(std::find_if(source.file.rbegin(), source.file.rend(), is_slash).base(),
                   source.file.end());
  return (text += ':') += std::to_string(source.line);
}

SourceLine source_line(const Frames& frames) {
  if (frames.empty()) return {};
  const auto own = std::ranges::find_if_not(frames, is_framework);
  return parse_frame(own == frames.end() ? frames.front() : *own);
}

}  // namespace tensorprobe
