#include "tensorprobe/inspect/tensor_text.h"

#include <fmt/format.h>

#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/inspect/name_filter.h"
#include "tensorprobe/kernels/difference.h"
#include "tensorprobe/kernels/summary.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

bool is_complex(const StoredTensor& tensor) {
  return traits(tensor.dtype).category == DTypeClass::kComplex;
}

std::string form_of(const StoredTensor& tensor) {
  return fmt::format("{} {}", traits(tensor.dtype).name, shape_text(tensor.shape));
}

std::string short_number(const Number& number) {
  const double* real = std::get_if<double>(&number);
  return real != nullptr ? fmt::format("{:.9g}", *real) : number_text(number);
}

std::vector<const StoredTensor*> chosen(const TensorFile& file, const TensorQuery& query) {
  std::vector<const StoredTensor*> tensors;
  for (const StoredTensor& tensor : file.tensors()) {
    if (tensor.name.empty() || passes_filter(tensor.name, query.name)) tensors.push_back(&tensor);
  }
  if (tensors.empty()) {
    fail("{}: it holds no tensor{}", file.file().path().string(),
         query.name.empty() ? "" : " whose name has '" + query.name + "'");
  }
  return tensors;
}

std::string first_values(TensorReader& reader, size_t most) {
  const int64_t count = element_count(reader.tensor().shape);
  const auto shown = static_cast<int64_t>(std::min(static_cast<size_t>(count), most));
  const std::vector<Number> numbers = next_numbers(reader, shown);
  std::vector<std::string> texts;
  for (size_t at = 0; at < numbers.size(); ++at) {
    texts.push_back(short_number(numbers[at]));
    if (is_complex(reader.tensor()))
      texts.back() += fmt::format("{:+.9g}j", to_double(numbers[++at]));
  }
  if (shown < count) texts.emplace_back("...");
  return fmt::format("{}", fmt::join(texts, ", "));
}

std::string describe(const TensorFile& file, const StoredTensor& tensor, size_t most_listed) {
  TensorReader reader(file, tensor);
  const Summary summary =
      summarize(reader.view(), {.checksum = true, .threads = available_cores()});
  std::string out = field("dtype", std::string(traits(tensor.dtype).name)) +
                    field("shape", shape_text(tensor.shape));
  if (summary.count == 0) return out;
  out += field("max", short_number(summary.max)) + field("min", short_number(summary.min)) +
         field("mean", short_number(summary.mean)) + field("norm", short_number(summary.norm));
  if (summary.nan_count > 0) out += field("NaN", std::to_string(summary.nan_count));
  if (summary.inf_count > 0) out += field("Inf", std::to_string(summary.inf_count));
  out += field("crc32", fmt::format("{:08x}", *summary.crc));
  return most_listed == 0 ? out : out + field("values", first_values(reader, most_listed));
}

std::string position_text(int64_t index, const StoredTensor& tensor) {
  const std::string_view part = !is_complex(tensor) ? "" : index % 2 == 0 ? ".real" : ".imag";
  if (is_complex(tensor)) index /= 2;
  Shape position(tensor.shape.size());
  for (size_t axis = position.size(); axis-- > 0; index /= tensor.shape[axis])
    position[axis] = index % tensor.shape[axis];
  return shape_text(position) + std::string(part);
}

std::string describe_metrics(const Difference& d) {
  if (d.count == 0) return {};
  const auto share = [&](int64_t count) {
    return 100 * static_cast<double>(count) / static_cast<double>(d.count);
  };
  std::string out =
      field("cosine", short_number(d.cosine)) + field("distance", short_number(d.distance)) +
      field("max error", fmt::format("{:.9g} absolute, {:.9g} relative", d.max_absolute_error,
                                     d.max_relative_error)) +
      field("within",
            fmt::format("0.1%: {:.6g}% of the elements; 0.5%: {:.6g}%",
                        share(d.within_one_thousandth), share(d.within_five_thousandths)));
  if (d.nonfinite_mismatches > 0) {
    out +=
        field("NaN, Inf", fmt::format("in just one at {} places, which the figures above leave out",
                                      d.nonfinite_mismatches));
  }
  return out;
}

struct Operand {
  const TensorFile& file;
  const StoredTensor& tensor;

  TensorReader reader() const { return {file, tensor}; }
};

bool print_pair(const Operand& target, const Operand& golden, const TensorQuery& query,
                std::FILE* out) {
  fmt::print(out, "{}{}", field("target", form_of(target.tensor)),
             field("golden", form_of(golden.tensor)));
  if (element_count(target.tensor.shape) != element_count(golden.tensor.shape) ||
      is_complex(target.tensor) != is_complex(golden.tensor)) {
    fmt::print(out, "{}", field("differ", "their elements cannot be paired"));
    return false;
  }
  const auto with_readers = [&](auto measure) {
    TensorReader t = target.reader();
    TensorReader g = golden.reader();
    return measure(t, g);
  };
  const Difference d =
      with_readers([](TensorReader& t, TensorReader& g) { return difference(t, g); });
  const Closeness close =
      d.unequal == 0 ? Closeness{} : with_readers([&](TensorReader& t, TensorReader& g) {
        return closeness(t, g, query.tolerances, query.most_listed);
      });
  std::string text =
      describe_metrics(d) + field("unequal", fmt::format("{} of {}", d.unequal, d.count));
  text += field("not close", fmt::format("{} (atol {}, rtol {})", close.not_close,
                                         query.tolerances.absolute, query.tolerances.relative));
  for (const Closeness::Element& element : close.first_not_close) {
    text += field("", fmt::format("{}: {} against {}", position_text(element.index, target.tensor),
                                  short_number(element.target), short_number(element.golden)));
  }
  const bool has_one_shape = target.tensor.shape == golden.tensor.shape;
  if (!has_one_shape) text += field("differ", "in shape; the elements were paired in order");
  fmt::print(out, "{}", text);
  return close.not_close == 0 && has_one_shape;
}

}  // namespace

void print_tensors(const Path& path, const TensorQuery& query, std::FILE* out) {
  const TensorFile file(path);
  const std::vector<const StoredTensor*> tensors = chosen(file, query);
  for (const StoredTensor* tensor : tensors) {
    const std::string text = describe(file, *tensor, tensors.size() > 8 ? 0 : query.most_listed);
    fmt::print(out, "{}\n{}", harmless(tensor->name.empty() ? path.string() : tensor->name), text);
  }
}

bool print_tensor_pairs(const Path& target, const Path& golden, const TensorQuery& query,
                        std::FILE* out) {
  const TensorFile target_file(target);
  const TensorFile golden_file(golden);
  const std::vector<const StoredTensor*> targets = chosen(target_file, query);
  const std::vector<const StoredTensor*> goldens = chosen(golden_file, query);
  if (targets.size() == 1 && goldens.size() == 1) {
    fmt::print(out, "{} against {}\n", harmless(target.string()), harmless(golden.string()));
    return print_pair({target_file, *targets[0]}, {golden_file, *goldens[0]}, query, out);
  }
  std::map<std::string, const StoredTensor*> unpaired;
  for (const StoredTensor* tensor : goldens) unpaired[tensor->name] = tensor;
  bool are_close = true;
  for (const StoredTensor* tensor : targets) {
    fmt::print(out, "{}\n", harmless(tensor->name.empty() ? target.string() : tensor->name));
    const auto other = unpaired.extract(tensor->name);
    if (other.empty()) fmt::print(out, "{}", field("differ", "it is only in the target"));
    are_close = !other.empty() &&
                print_pair({target_file, *tensor}, {golden_file, *other.mapped()}, query, out) &&
                are_close;
  }
  for (const auto& [name, tensor] : unpaired) {
    fmt::print(out, "{}\n{}", harmless(name.empty() ? golden.string() : name),
               field("differ", "it is only in the golden file"));
  }
  return are_close && unpaired.empty();
}

}  // namespace tensorprobe
