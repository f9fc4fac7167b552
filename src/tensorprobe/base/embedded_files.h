#pragma once

// The texts that the library carries: the pages, the CUDA kernel and the schemas.

#include <span>
#include <string_view>

namespace tensorprobe {

// A null character follows each.
struct EmbeddedFile {
  std::string_view name;  // Its path from the repository's root.
  std::string_view content;
};

// cmake/Embed.cmake writes the definition.
std::span<const EmbeddedFile> embedded_files();

// Empty if there is no such file.
inline std::string_view embedded_text(std::string_view name) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.name == name) return file.content;
  }
  return {};
}

}  // namespace tensorprobe
