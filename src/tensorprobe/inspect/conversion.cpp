#include "tensorprobe/inspect/conversion.h"

#include <algorithm>
#include <deque>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/kernels/closeness.h"
#include "tensorprobe/kernels/widened_npy.h"
#include "tensorprobe/tensor/pt_file.h"
#include "tensorprobe/tensor/safetensors_file.h"

namespace tensorprobe {
namespace {

namespace fs = std::filesystem;

std::string type_of(const Path& path) {
  const std::string extension = path.extension().string();
  const bool is_known =
      extension.size() > 1 && std::ranges::count(kFileTypes, extension.substr(1)) > 0;
  return is_known ? extension.substr(1) : "";
}

// Ascend's dumps end in a timestamp.
bool may_hold_tensors(const Path& path) {
  const std::string extension = path.extension().string();
  if (extension.size() < 2 || path.filename().string().starts_with('.')) return false;
  return (!type_of(path).empty() && extension != ".txt") || extension == ".pth" ||
         parse_index(extension.substr(1));
}

std::vector<Path> tensor_files(const Path& folder) {
  std::vector<Path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    std::error_code unreadable;
    if (!entry->is_directory(unreadable) && may_hold_tensors(*entry)) files.push_back(*entry);
  }
  if (error) fail("{}: cannot list the folder: {}", folder.string(), error.message());
  if (files.empty()) fail("{}: no tensor file here", folder.string());
  std::ranges::sort(files);
  return files;
}

// A line for each row along the last axis.
void write_text(const Path& path, TensorReader& reader) {
  const StoredTensor& tensor = reader.tensor();
  const int64_t parts = traits(tensor.dtype).category == DTypeClass::kComplex ? 2 : 1;
  const int64_t row = parts * (tensor.shape.empty() ? 1 : tensor.shape.back());
  AtomicFile file(path);
  int64_t written = 0;
  for (int64_t left = element_count(tensor.shape); left > 0; left -= TensorReader::kChunk) {
    std::string text;
    for (const Number& number : next_numbers(reader, std::min(left, TensorReader::kChunk))) {
      append_number(text, number);
      text += ++written % row == 0 ? '\n' : ' ';
    }
    file.write(text);
  }
  file.commit();
}

class Converter {
 public:
  Converter(std::string type, const std::vector<Path>& sources) : type_(std::move(type)) {
    for (const Path& source : sources) taken_.insert(real(source));
  }

  // `stem` is the new file's path without its extension.
  void convert(const Path& source, const Path& stem, bool must_be_one) {
    try {
      const TensorFile file(source);
      if (file.tensors().empty()) fail("{}: it holds no tensor", source.string());
      if (type_ == "safetensors") return convert_whole(file, stem);
      if (must_be_one && file.tensors().size() > 1) {
        fail("{}: it holds {} tensors, and a .{} file just one; give a folder to -o",
             source.string(), file.tensors().size(), type_);
      }
      for (const StoredTensor& tensor : file.tensors()) {
        TensorReader reader(file, tensor);
        write(claim(stem, must_be_one || tensor.name.empty() ? "" : "." + tensor.name), reader);
      }
    } catch (const Error& error) {
      result_.problems.emplace_back(error.what());
    }
  }

  Conversion take() { return std::move(result_); }

 private:
  static Path real(const Path& path) {
    std::error_code error;
    return fs::weakly_canonical(fs::absolute(path), error);
  }

  Path claim(const Path& stem, const std::string& suffix) {
    Path path =
        stem.parent_path() / (fitted_file_name(stem.filename().string() + suffix) + "." + type_);
    if (!taken_.insert(real(path)).second) {
      fail("{}: not written, since it would replace a source or another result", path.string());
    }
    make_folders(path.parent_path());
    return path;
  }

  void write(const Path& path, TensorReader& reader) {
    if (type_ == "npy") write_widened_npy(path, reader.view());
    if (type_ == "pt") write_pt(path, reader.view());
    if (type_ == "txt") write_text(path, reader);
    result_.written.push_back(path);
  }

  void convert_whole(const TensorFile& file, const Path& stem) {
    std::deque<TensorReader> readers;
    std::vector<std::pair<std::string, View>> views;
    for (const StoredTensor& tensor : file.tensors()) {
      views.emplace_back(tensor.name.empty() ? "tensor" : tensor.name,
                         readers.emplace_back(file, tensor).view());
    }
    const Path path = claim(stem, "");
    write_safetensors(path, views);
    result_.written.push_back(path);
  }

  std::string type_;
  std::set<Path> taken_;
  Conversion result_;
};

}  // namespace

Conversion convert_tensors(const Path& source, std::string type, const Path& output) {
  std::error_code error;
  const bool is_tree = fs::is_directory(source, error);
  const bool is_to_file = !is_tree && !type_of(output).empty() && !fs::is_directory(output, error);
  if (is_to_file && !type.empty() && type != type_of(output))
    fail("{}: not the name of a .{} file", output.string(), type);
  if (type.empty()) type = is_to_file ? type_of(output) : "npy";
  const std::vector<Path> sources = is_tree ? tensor_files(source) : std::vector{source};
  Converter converter(std::move(type), sources);
  for (const Path& file : sources) {
    Path stem = is_to_file ? output
                           : output / (is_tree ? file.lexically_relative(source) : file.filename());
    if (!type_of(stem).empty() || stem.extension() == ".pth") stem.replace_extension();
    converter.convert(file, stem, is_to_file);
  }
  return converter.take();
}

}  // namespace tensorprobe
