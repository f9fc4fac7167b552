#include "tensorprobe/setup/shell_syntax.h"

#include <utility>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/entry.h"

namespace tensorprobe::setup {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool begins_construct(std::string_view text, size_t at, char closer) {
  const std::string_view rest = text.substr(at);
  if (closer == '\'' || closer == '`') return false;
  if (rest.starts_with("$(") || rest.starts_with("${") || rest.starts_with('`')) return true;
  if (closer == '"') return false;
  return rest.starts_with('"') || rest.starts_with('\'') || (closer == ')' && rest[0] == '(');
}

class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) {}

  std::vector<ShellCommand> run() {
    while (at_ < text_.size()) {
      if (!skip_blank() && (is_in_test_ || (!skip_redirection() && !take_operator()))) take_word();
    }
    end_command(Ending::kPlain);
    return std::move(commands_);
  }

 private:
  // One whose text begins on the next line.
  struct Document {
    size_t command;
    std::string last;
    bool is_literal;
  };

  std::string_view rest() const { return text_.substr(at_); }

  void move_to(size_t position) {
    position = std::min(position, text_.size());
    line_ += std::count(text_.begin() + at_, text_.begin() + position, '\n');
    at_ = position;
  }

  bool take(std::string_view mark) {
    if (!rest().starts_with(mark)) return false;
    move_to(at_ + mark.size());
    return true;
  }

  bool skip_blank() {
    if (take(" ") || take("\t") || take("\\\n")) return true;
    if (rest().starts_with('#')) {
      move_to(text_.find('\n', at_));
      return true;
    }
    if (!take("\n")) return false;
    end_command(Ending::kPlain);
    for (const Document& document : std::exchange(documents_, {})) take_document(document);
    return true;
  }

  void take_document(const Document& document) {
    std::string word = "\"";
    while (at_ < text_.size()) {
      const std::string_view line = rest().substr(0, rest().find('\n'));
      move_to(at_ + line.size() + 1);
      if (trimmed(line) == document.last) break;
      for (const char letter : line) {
        if (letter == '"' || (document.is_literal && holds("$`\\", {&letter, 1}))) word += '\\';
        word += letter;
      }
      word += '\n';
    }
    if (document.command < commands_.size()) commands_[document.command].document = word + '"';
  }

  // Our own marks, in text that `eval` reads again.
  size_t mark_length() const {
    const bool is_mark = rest().starts_with(kWithheld) || rest().starts_with(kUnknown);
    return is_mark ? rest().find('>') + 1 : 0;
  }

  bool skip_redirection() {
    const size_t sign = rest().starts_with("&>") ? 1 : rest().find_first_not_of("0123456789");
    if (sign == kNone || (rest()[sign] != '<' && rest()[sign] != '>') || mark_length() > 0)
      return false;
    move_to(at_ + sign);
    const bool is_document = rest().starts_with("<<") && !rest().starts_with("<<<");
    const bool is_output = sign == 0 && rest().starts_with('>');
    move_to(text_.find_first_not_of(is_document ? "<- \t" : "<>&| \t", at_));
    if (rest().starts_with('(')) skip_construct();
    std::string target = read_word();
    if (is_output) command_.output = target;
    const auto is_quote = [](char letter) { return holds("'\"\\", {&letter, 1}); };
    const bool is_literal = std::erase_if(target, is_quote) > 0;
    if (is_document) documents_.push_back({commands_.size(), target, is_literal});
    return true;
  }

  bool take_operator() {
    using enum Ending;
    constexpr std::pair<std::string_view, Ending> kOperators[] = {
        {"&&", kAnd},         {"||", kOr},         {"|&", kPipe}, {"|", kPipe},
        {";;&", kCaseBranch}, {";;", kCaseBranch}, {";", kPlain}, {"&", kPlain},
        {")", kParenthesis},  {"(", kPlain}};
    if (rest().starts_with("((")) return false;
    if (!command_.words.empty() && take("()")) {
      command_ = {{"function", command_.words.back()}, {line_, line_}};
      end_command(kPlain);
      return true;
    }
    if (take_subshell_mark()) return true;
    for (const auto& [mark, ending] : kOperators) {
      if (!take(mark)) continue;
      end_command(ending);
      if (ending == kCaseBranch || ending == kParenthesis) is_in_pattern_ = ending == kCaseBranch;
      return true;
    }
    return false;
  }

  bool take_subshell_mark() {
    const bool opens = command_.words.empty() && rest().starts_with('(');
    if (is_in_pattern_ || !(opens || (subshells_ > 0 && rest().starts_with(')')))) return false;
    end_command(Ending::kPlain);
    command_ = {{opens ? "(" : ")"}, {line_}};
    move_to(at_ + 1);
    subshells_ += opens ? 1 : -1;
    if (opens) end_command(Ending::kPlain);
    return true;
  }

  void skip_construct() {
    const size_t end = construct_end(text_, at_);
    if (end == kNone) fail("line {}: a quote or a bracket is not closed", line_);
    move_to(end);
  }

  std::string read_word() {
    const size_t start = at_;
    const std::string_view ends = is_in_test_ ? " \t\n;" : " \t\n;&|<>()";
    while (at_ < text_.size()) {
      const char letter = text_[at_];
      const bool is_group =
          letter == '(' && (at_ == start ? rest().starts_with("((") : text_[at_ - 1] == '=');
      if (is_group || begins_construct(text_, at_, ' ')) {
        skip_construct();
      } else if (mark_length() == 0 && ends.find(letter) != kNone) {
        break;
      } else {
        move_to(at_ + std::max<size_t>(mark_length(), letter == '\\' ? 2 : 1));
      }
    }
    return std::string(text_.substr(start, at_ - start));
  }

  void take_word() {
    const int64_t line = line_;
    std::string word = read_word();
    if (word.empty()) {
      is_in_test_ = false;
      return;
    }
    Words& words = command_.words;
    if (word == "{" && !words.empty() && words.front() == "function") end_command(Ending::kPlain);
    if (word == "[[" || word == "]]") is_in_test_ = word == "[[";
    const bool stands_alone = words.empty()
                                  ? is_one_of(word, "if then elif else while until do { }")
                                  : words.size() == 2 && words.front() == "case" && word == "in";
    if (stands_alone && word == "in") is_in_pattern_ = true;
    if (words.empty() && word == "esac") is_in_pattern_ = false;
    words.push_back(std::move(word));
    command_.lines.push_back(line);
    if (stands_alone) end_command(Ending::kPlain);
  }

  void end_command(Ending ending) {
    is_in_test_ = false;
    if (command_.words.empty() && ending != Ending::kCaseBranch) return;
    command_.ending = ending;
    commands_.push_back(std::exchange(command_, {}));
  }

  std::string_view text_;
  size_t at_ = 0;
  int64_t line_ = 1;
  bool is_in_test_ = false;     // Between [[ and ]], operators are words.
  bool is_in_pattern_ = false;  // Of a case, whose parentheses are no subshell.
  int64_t subshells_ = 0;
  ShellCommand command_;
  std::vector<ShellCommand> commands_;
  std::vector<Document> documents_;
};

}  // namespace

size_t construct_end(std::string_view text, size_t at) {
  std::string closers;
  do {
    const char letter = text[at];
    const char closer = closers.empty() ? ')' : closers.back();
    if (!closers.empty() && letter == closer) {
      closers.pop_back();
    } else if (letter == '\\' && closer != '\'') {
      ++at;
    } else if (begins_construct(text, at, closer)) {
      if (letter == '$') ++at;
      closers += text[at] == '(' ? ')' : text[at] == '{' ? '}' : text[at];
    } else if (letter == '#' && at > 0 && closer == ')' && holds(" \t\n", text.substr(at - 1, 1))) {
      at = std::min(text.find('\n', at), text.size());
    }
    ++at;
  } while (!closers.empty() && at < text.size());
  return closers.empty() ? at : kNone;
}

std::vector<ShellCommand> shell_commands(std::string_view text) { return Lexer(text).run(); }

}  // namespace tensorprobe::setup
