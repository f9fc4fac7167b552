#include "tensorprobe/recording/graph_dump/ir_file.h"

#include <algorithm>
#include <unordered_map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe::graph_dump {
namespace {

using Text = std::string_view;

constexpr Text kDigits = "0123456789";

// Empty where there is no `mark`.
Text after(Text text, Text mark) {
  const size_t at = text.find(mark);
  return at == Text::npos ? Text() : text.substr(at + mark.size());
}

Text up_to(Text text, Text stops) { return text.substr(0, text.find_first_of(stops)); }

std::optional<int64_t> leading_number(Text text) {
  return parse_index(text.substr(0, text.find_first_not_of(kDigits)));
}

// The operands in `text`, which follows a call's opening bracket.
std::vector<Text> split_operands(Text text) {
  std::vector<Text> operands;
  size_t depth = 0;
  size_t start = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    const bool closes = letter == ')' || letter == ']';
    if (depth == 0 && (closes || letter == ',')) {
      const Text operand = trimmed(text.substr(start, at - start));
      if (!operand.empty()) operands.push_back(operand);
      if (closes) break;
      start = at + 1;
    } else if (closes) {
      --depth;
    } else if (letter == '(' || letter == '[') {
      ++depth;
    }
  }
  return operands;
}

// "model.py:16~17, 4~20/    code/", or in older versions "model.py(16)/    code/".
SourceLine parse_place(Text text) {
  for (size_t at = text.find_first_of(":("); at != Text::npos;
       at = text.find_first_of(":(", at + 1)) {
    const Text rest = text.substr(at + 1);
    const std::optional<int64_t> line = leading_number(rest);
    const Text place = up_to(rest, "/");
    if (!line || place.find_first_not_of("0123456789~,:() ") != Text::npos) continue;
    Text code = after(rest, "/");
    if (code.ends_with('/')) code.remove_suffix(1);
    return {std::string(text.substr(0, at)), *line, {}, std::string(trimmed(code))};
  }
  return {};
}

class IrParser {
 public:
  explicit IrParser(IrFile& file) : file_(file) {}

  void take(Text line, int64_t number) {
    const Text text = trimmed(line);
    const bool starts_node =
        (text.starts_with('%') && !text.starts_with("%para") && text.find(" = ") != Text::npos) ||
        text.starts_with("Return(");
    // A constant tensor's values take several lines.
    const bool goes_on = !call_.empty() && !starts_node && !text.starts_with(": ") &&
                         !text.starts_with('#') && text != "}";
    if (goes_on) {
      call_.append(" ").append(text);
      return;
    }
    finish_call();
    if (starts_node) {
      begin_node(text, number);
    } else if (text.starts_with("%para")) {
      parameters_[std::string(up_to(text, ": "))] = up_to(after(text, "ref_key="), ",>");
    } else if (text.starts_with("subgraph @") || text == "}") {
      numbers_.clear();
      is_in_node_ = false;
    } else if (text.starts_with("# IR entry") && !file_.graph) {
      const Text graph = after(text, "@kernel_graph");
      file_.graph = leading_number(graph.substr(graph.starts_with('_') ? 1 : 0));
    } else if (is_in_node_) {
      annotate(text, file_.nodes.back());
    }
  }

  void finish_call() {
    if (call_.empty()) return;
    IrNode& node = file_.nodes.back();
    const Text call = call_.starts_with('%') ? after(call_, " = ") : call_;
    Text op = up_to(call, "(");
    if (op.starts_with("PrimFunc_")) op.remove_prefix(Text("PrimFunc_").size());
    node.op = op;
    for (const Text operand : split_operands(after(call, "(")))
      node.operands.push_back(operand_of(operand));
    node.forward_id = up_to(after(call, "forward_unique_id: \""), "\"");
    node.id = up_to(after(call, " unique_id: \""), "\"");
    if (node.id.empty()) node.id = up_to(after(call, "{unique_id: \""), "\"");
    numbers_[std::string(up_to(call_, "( "))] = file_.nodes.size() - 1;
    call_.clear();
  }

 private:
  void begin_node(Text text, int64_t number) {
    file_.nodes.emplace_back().line = number;
    call_ = text;
    function_.clear();
    is_in_node_ = takes_frames_ = true;
  }

  IrOperand operand_of(Text text) const {
    using enum IrOperand::Kind;
    if (text.starts_with("UMonad") || text.starts_with("IOMonad")) return {kEffect};
    if (text.starts_with("Tensor(")) return {kConstant};
    if (text.starts_with("$(")) return {kInput};  // A node of an enclosing graph.
    if (!text.starts_with('%')) return {kLiteral, kNoNode, std::string(text)};
    if (const auto node = numbers_.find(std::string(text)); node != numbers_.end())
      return {kNode, node->second};
    // A backward graph declares "%para6_", and uses it as "%para6_Parameter_743".
    auto parameter = parameters_.find(std::string(text));
    if (parameter == parameters_.end())
      parameter = parameters_.find(std::string(up_to(text, "_")) + "_");
    const bool is_named = parameter != parameters_.end() && !parameter->second.empty();
    return is_named ? IrOperand{kParameter, kNoNode, parameter->second} : IrOperand{kInput};
  }

  void annotate(Text text, IrNode& node) {
    if (text.starts_with("# In file ")) {
      if (takes_frames_) add_frame(parse_place(after(text, "# In file ")), node);
    } else if (text.starts_with("# Corresponding forward node")) {
      node.is_gradient = true;
      // A gradient function of the user's own is a better place than the call that it is for.
      takes_frames_ = std::ranges::all_of(
          node.frames, [](const SourceLine& frame) { return is_framework(frame.file); });
      if (takes_frames_) node.frames.clear();
    } else if (text.find("name with scope: (") != Text::npos ||
               text.find("name_with_scope: (") != Text::npos || text.starts_with("# Scope: (") ||
               text.starts_with("# scope: (")) {
      const Text name = after(text, "(");
      node.name = name.substr(0, name.rfind(')'));
    }
  }

  // A function's definition comes before the lines in it, and a line before each of its parts.
  void add_frame(SourceLine frame, IrNode& node) {
    if (frame.file.empty()) return;
    if (frame.code.starts_with("def ") || frame.code.starts_with('@')) {
      const Text name = up_to(after(frame.code, "def "), "(");
      function_ = name.empty() ? "<decorated>" : name;
      has_entered_ = true;
      return;
    }
    frame.function = function_.empty() ? "<unknown>" : function_;
    const bool is_part = !std::exchange(has_entered_, false) && !function_.empty() &&
                         !node.frames.empty() && node.frames.back().file == frame.file;
    if (is_part) node.frames.pop_back();
    node.frames.push_back(std::move(frame));
  }

  IrFile& file_;
  std::unordered_map<std::string, std::string> parameters_;  // An input has no name.
  std::unordered_map<std::string, size_t> numbers_;
  std::string call_;
  std::string function_;
  bool is_in_node_ = false;
  bool takes_frames_ = false;
  bool has_entered_ = false;
};

}  // namespace

IrFile read_ir(const Path& path) {
  IrFile file{path};
  const MappedFile mapped{InputFile(path, kMostTableBytes)};
  IrParser parser(file);
  int64_t number = 0;
  for (Text rest = without_byte_order_mark(mapped.bytes(), path); !rest.empty();) {
    const Text line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    parser.take(line, ++number);
  }
  parser.finish_call();
  if (std::ranges::all_of(file.nodes, [](const IrNode& node) { return node.name.empty(); })) {
    fail("{}: not MindSpore's IR: no node has a \"Fullname with scope\"", path.string());
  }
  return file;
}

}  // namespace tensorprobe::graph_dump
