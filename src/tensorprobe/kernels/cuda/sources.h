#pragma once

#include <span>

namespace tensorprobe::cuda {

struct SourceFile {
  const char* name;
  const char* text;
};

// The files of the folder `device`, which cmake/EmbedKernel.cmake puts into the library.
std::span<const SourceFile> source_files();

}  // namespace tensorprobe::cuda
