#include "tensorprobe/table/workbook_reader.h"

#include <expat.h>

#include <exception>
#include <memory>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe {
namespace {

constexpr size_t kMostColumns = 16384;

std::string_view attribute(const char** attributes, std::string_view name) {
  for (; *attributes != nullptr; attributes += 2) {
    if (attributes[0] == name) return attributes[1];
  }
  return {};
}

// Reads the shared strings first, then each sheet.
class PartReader {
 public:
  explicit PartReader(const RowVisitor& visit) : visit_(visit) {}

  void read(std::string_view xml) {
    const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(
        XML_ParserCreate(nullptr), XML_ParserFree);
    if (!parser) throw std::bad_alloc();
    parser_ = parser.get();
    XML_SetUserData(parser_, this);
    XML_SetElementHandler(parser_, on_open, on_close);
    XML_SetCharacterDataHandler(parser_, on_text);
    XML_SetStartDoctypeDeclHandler(parser_, on_doctype);
    do {
      const std::string_view piece = xml.substr(0, kMiB);
      xml.remove_prefix(piece.size());
      const XML_Status status =
          XML_Parse(parser_, piece.data(), static_cast<int>(piece.size()), xml.empty() ? 1 : 0);
      if (failure_) std::rethrow_exception(failure_);
      if (status != XML_STATUS_OK)
        fail("a sheet is damaged: {}", XML_ErrorString(XML_GetErrorCode(parser_)));
    } while (!xml.empty());
  }

 private:
  // No exception may pass through the parser, which is C.
  template <typename Work>
  static void guarded(void* data, Work work) {
    auto& self = *static_cast<PartReader*>(data);
    try {
      if (!self.failure_) work(self);
    } catch (...) {
      self.failure_ = std::current_exception();
      XML_StopParser(self.parser_, XML_FALSE);
    }
  }

  static std::string_view local(std::string_view name) { return name.substr(name.find(':') + 1); }

  static void on_open(void* data, const char* name, const char** attributes) {
    guarded(data, [&](PartReader& self) { self.open(local(name), attributes); });
  }

  static void on_close(void* data, const char* name) {
    guarded(data, [&](PartReader& self) { self.close(local(name)); });
  }

  static void on_text(void* data, const char* text, int size) {
    guarded(data, [&](PartReader& self) {
      if (self.is_in_text_) self.text_.append(text, static_cast<size_t>(size));
    });
  }

  static void on_doctype(void* data, const char* /*name*/, const char* /*system*/,
                         const char* /*public_id*/, int /*has_subset*/) {
    guarded(data, [](PartReader& /*self*/) {
      fail("a sheet declares entities, which no workbook needs");
    });
  }

  void open(std::string_view name, const char** attributes) {
    if (++depth_ > kMostNesting) fail("nested more than {} deep", kMostNesting);
    is_in_text_ = name == "v" || name == "t";
    if (name == "c" || name == "si") text_.clear();
    if (name != "c") return;
    type_ = attribute(attributes, "t");
    size_t column = 0;
    for (const char letter : attribute(attributes, "r")) {
      if (letter < 'A' || letter > 'Z' || column > kMostColumns) break;
      column = column * 26 + static_cast<size_t>(letter - 'A' + 1);
    }
    column = std::max(column, row_.size() + 1);
    if (column > kMostColumns) fail("a row has more than {} cells", kMostColumns);
    row_.resize(column);
  }

  void close(std::string_view name) {
    --depth_;
    is_in_text_ = false;
    if (name == "si") shared_.push_back(text_);
    if (name == "c" && !row_.empty()) row_.back() = value();
    if (name == "row" && !row_.empty()) visit_(std::exchange(row_, {}));
  }

  std::string value() const {
    if (type_ == "b") return text_ == "1" ? "True" : "False";
    if (type_ != "s") return text_;
    const std::optional<int64_t> index = parse_index(text_);
    if (!index || *index >= std::ssize(shared_))
      fail("a cell refers to a string that is not there");
    return shared_[static_cast<size_t>(*index)].substr(0, kMiB / 8);
  }

  const RowVisitor& visit_;
  XML_Parser parser_ = nullptr;
  std::exception_ptr failure_;
  std::vector<std::string> shared_;
  std::vector<std::string> row_;
  std::string text_;
  std::string type_;
  int depth_ = 0;
  bool is_in_text_ = false;
};

}  // namespace

void read_workbook(const Path& path, const RowVisitor& visit) {
  const InputFile file(path, kMostTableBytes);
  try {
    const ZipReader archive(file);
    PartReader reader(visit);
    if (const std::string strings = "xl/sharedStrings.xml"; archive.contains(strings)) {
      reader.read(archive.read(strings, kMostTableBytes));
    }
    for (int number = 1;; ++number) {
      const std::string sheet = fmt::format("xl/worksheets/sheet{}.xml", number);
      if (number > 1 && !archive.contains(sheet)) return;
      reader.read(archive.read(sheet, kMostTableBytes));
    }
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(path.native())) throw;
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace tensorprobe
