#include "tensorprobe/cluster/wire.h"

#include <libdeflate.h>

#include <memory>

namespace tensorprobe {
namespace {

constexpr int kLevel = 3;
constexpr uint64_t kBestRatio = 1040;  // That DEFLATE can reach.

}  // namespace

std::string bundled(const std::vector<std::string>& texts) {
  std::string bundle;
  for (const std::string& text : texts) bundle.append(fmt::format("{}:", text.size())) += text;
  return bundle;
}

std::vector<std::string> unbundled(std::string_view bundle) {
  std::vector<std::string> texts;
  while (!bundle.empty()) {
    const size_t colon = bundle.find(':');
    const auto size = static_cast<size_t>(parse_index(bundle.substr(0, colon)).value_or(-1));
    if (colon == std::string_view::npos || size >= bundle.size() - colon)
      fail("a worker's result is cut short");
    texts.emplace_back(bundle.substr(colon + 1, size));
    bundle.remove_prefix(colon + 1 + size);
  }
  return texts;
}

// The size in decimal, a colon, and the stream.
std::string deflated(std::string_view bytes) {
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(kLevel), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  std::string stream(libdeflate_deflate_compress_bound(compressor.get(), bytes.size()), '\0');
  stream.resize(libdeflate_deflate_compress(compressor.get(), bytes.data(), bytes.size(),
                                            stream.data(), stream.size()));
  return fmt::format("{}:{}", bytes.size(), stream);
}

std::string inflated(std::string_view bytes) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>
      decompressor(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  const size_t colon = bytes.find(':');
  const auto size = static_cast<uint64_t>(parse_index(bytes.substr(0, colon)).value_or(-1));
  bytes.remove_prefix(colon + 1);
  if (size / kBestRatio <= bytes.size()) {
    std::string out(size, '\0');
    if (libdeflate_deflate_decompress(decompressor.get(), bytes.data(), bytes.size(), out.data(),
                                      out.size(), nullptr) == LIBDEFLATE_SUCCESS)
      return out;
  }
  fail("a worker's result is damaged");
}

}  // namespace tensorprobe
