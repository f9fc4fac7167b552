#include "tensorprobe/setup/shell_arithmetic.h"

#include <algorithm>

#include "tensorprobe/base/number.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe::setup {
namespace {

using Result = std::optional<int64_t>;

Result apply(char sign, Result a, Result b) {
  if (!a || !b || ((sign == '/' || sign == '%') && *b == 0)) return std::nullopt;
  const __int128_t wide = *a;
  const __int128_t value = sign == '+'   ? wide + *b
                           : sign == '-' ? wide - *b
                           : sign == '*' ? wide * *b
                           : sign == '/' ? wide / *b
                                         : wide % *b;
  return value >= INT64_MIN && value <= INT64_MAX ? Result(value) : std::nullopt;
}

class Calculator {
 public:
  explicit Calculator(std::string_view text) : rest_(text) {}

  Result whole() {
    const Result value = choice();
    return trimmed(rest_).empty() ? value : std::nullopt;
  }

 private:
  bool take(std::string_view mark) {
    rest_ = trimmed(rest_);
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  Result choice() {
    const Result condition = comparison();
    if (!condition || !take("?")) return condition;
    const Result first = choice();
    const Result second = take(":") ? choice() : std::nullopt;
    return !first || !second ? std::nullopt : *condition != 0 ? first : second;
  }

  Result comparison() {
    const Result left = chain("+-");
    for (const std::string_view sign : {"==", "!=", "<=", ">=", "<", ">"}) {
      if (!left || !take(sign)) continue;
      const Result right = chain("+-");
      if (!right) return std::nullopt;
      const char order = *left < *right ? '<' : *left > *right ? '>' : '=';
      return sign == "!=" ? order != '=' : sign.find(order) != std::string_view::npos;
    }
    return left;
  }

  Result chain(std::string_view signs) {
    const auto operand = [&] { return signs == "+-" ? chain("*/%") : power(); };
    Result value = operand();
    for (size_t at = 0; value && at < signs.size();) {
      const char sign = signs[at++];
      if (!take({&sign, 1})) continue;
      value = apply(sign, value, operand());
      at = 0;
    }
    return value;
  }

  Result power() {
    const Result base = atom();
    if (!take("**")) return base;
    const Result exponent = power();
    if (!exponent || *exponent < 0 || *exponent > 63) return std::nullopt;
    Result value = 1;
    for (int64_t count = 0; count < *exponent; ++count) value = apply('*', value, base);
    return value;
  }

  Result atom() {
    if (take("-")) return apply('-', 0, atom());
    if (take("(")) {
      const Result value = choice();
      return take(")") ? value : std::nullopt;
    }
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    rest_.remove_prefix(digits.size());
    const bool is_octal = digits.size() > 1 && digits.front() == '0';
    return is_octal ? std::nullopt : parse_index(digits);
  }

  std::string_view rest_;
};

}  // namespace

std::optional<int64_t> shell_arithmetic(std::string_view expression) {
  constexpr size_t kLongest = 1024;  // It also bounds the recursion.
  return expression.size() > kLongest ? std::nullopt : Calculator(expression).whole();
}

}  // namespace tensorprobe::setup
