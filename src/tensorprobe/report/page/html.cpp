#include "tensorprobe/report/page/html.h"

#include <fmt/core.h>

#include <set>

#include "tensorprobe/base/base64.h"
#include "tensorprobe/base/embedded_files.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe::page {
namespace {

std::string styles(std::string_view folder) {
  std::string all;
  for (const EmbeddedFile& file : embedded_files()) {
    const std::string_view own = file.name.substr(0, file.name.rfind('/') + 1);
    if (file.name.ends_with(".css") && (own == "web/styles/" || own == folder)) all += file.content;
  }
  return "<style>\n" + all + "</style>";
}

// The script, and those that it imports.
void gather_scripts(std::string_view name, std::set<std::string_view>& names) {
  constexpr std::string_view kEnd = ".js\";";
  const std::string_view text = embedded_text(name);
  if (text.empty() || !names.insert(name).second) return;
  for (size_t end = text.find(kEnd); end != std::string_view::npos;
       end = text.find(kEnd, end + 1)) {
    const size_t start = text.rfind('"', end) + 1;
    gather_scripts(text.substr(start, end + 3 - start), names);
  }
}

// The scripts import each other by their paths, which this leads to their texts. So they need no
// bundler.
std::string import_map(std::string_view main) {
  std::set<std::string_view> names;
  gather_scripts(main, names);
  Json::Object imports;
  for (const EmbeddedFile& file : embedded_files()) {
    if (!names.contains(file.name)) continue;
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

HtmlFile::HtmlFile(const Path& path, std::string_view answer, std::string_view folder)
    : file_(path), ending_(embedded_text("web/report.html")) {
  const auto fill = [&](std::string_view mark, std::string_view text) {
    const size_t at = ending_.find(mark);
    file_.write(ending_.substr(0, at));
    file_.write(text);
    ending_.erase(0, at + mark.size());
  };
  constexpr std::string_view kMain = "web/main.js";
  const std::string main = fmt::format("{}main.js", folder);
  ending_.replace(ending_.find(kMain), kMain.size(), main);
  fill("<!-- styles -->", styles(folder));
  fill("<!-- scripts -->", import_map(main));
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
