#pragma once

#include <span>
#include <string_view>

namespace tensorprobe::page {

struct WebFile {
  std::string_view name;  // Its path from the repository's root.
  std::string_view content;
};

// The files under web/. cmake/EmbedWeb.cmake writes the definition.
std::span<const WebFile> web_files();

}  // namespace tensorprobe::page
