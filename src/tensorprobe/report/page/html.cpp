#include "tensorprobe/report/page/html.h"

#include <fmt/core.h>

#include <algorithm>

#include "tensorprobe/base/base64.h"
#include "tensorprobe/base/json.h"
#include "tensorprobe/report/page/web_files.h"

namespace tensorprobe::page {
namespace {

std::string styles() {
  std::string all;
  for (const WebFile& file : web_files()) {
    if (file.name.ends_with(".css")) all += file.content;
  }
  return "<style>\n" + all + "</style>";
}

// The scripts import each other by their paths, which this leads to their texts. So they need no
// bundler.
std::string import_map() {
  Json::Object imports;
  for (const WebFile& file : web_files()) {
    if (!file.name.ends_with(".js")) continue;
    std::string address = "data:text/javascript;charset=utf-8;base64,";
    append_base64(address, fmt::format("{}//# sourceURL={}\n", file.content, file.name));
    imports.emplace_back(file.name, std::move(address));
  }
  return fmt::format(R"(<script type="importmap">{}</script>)",
                     compact_json(Json::Object{{"imports", imports}}));
}

std::string escaped(std::string_view text) {
  std::string out;
  for (const char letter : text) {
    if (letter == '<' || letter == '>' || letter == '&') {
      out += fmt::format("&#{};", int{letter});
    } else {
      out += letter;
    }
  }
  return out;
}

}  // namespace

HtmlFile::HtmlFile(const Path& path, std::string_view answer)
    : file_(path),
      ending_(std::ranges::find(web_files(), "web/report.html", &WebFile::name)->content) {
  const auto fill = [&](std::string_view mark, std::string_view text) {
    const size_t at = ending_.find(mark);
    file_.write(ending_.substr(0, at));
    file_.write(text);
    ending_.remove_prefix(at + mark.size());
  };
  fill("<!-- styles -->", styles());
  fill("<!-- scripts -->", import_map());
  fill("<!-- answer -->", escaped(answer));
  fill("<!-- pieces -->", "");
}

void HtmlFile::add_piece(std::string_view name, std::string_view bytes) {
  std::string element = fmt::format(R"(<script type="text/plain" id="piece-{}">)", name);
  append_base64(element, bytes);
  file_.write(element + "</script>\n");
}

void HtmlFile::commit() {
  file_.write(ending_);
  file_.commit();
}

uint64_t embedded_size(uint64_t size) {
  constexpr uint64_t kTags = 64;
  return (size + 2) / 3 * 4 + kTags;
}

}  // namespace tensorprobe::page
