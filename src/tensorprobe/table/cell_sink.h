#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorprobe/base/number.h"

namespace tensorprobe {

enum class Highlight : uint8_t { kPlain, kYellow, kRed };

// Takes a table cell by cell, for one kind of file.
class CellSink {
 public:
  CellSink() = default;
  CellSink(const CellSink&) = delete;
  CellSink& operator=(const CellSink&) = delete;
  virtual ~CellSink() = default;

  virtual void begin_row(Highlight /*highlight*/) {}
  virtual void end_row() = 0;

  // A word or a figure that we formatted.
  virtual void word(std::string_view cell) = 0;
  // Text from a recording, which must never become a formula.
  virtual void text(std::string_view cell) { word(cell); }
  virtual void number(const Number& cell) = 0;
  // A number of which three digits are enough.
  virtual void estimate(double cell) { number(cell); }
  virtual void flag(bool cell) { word(cell ? "True" : "False"); }
  // A call stack. It outlives the sink.
  virtual void frames(const std::vector<std::string>& cell);
};

// Python's repr() of a list of strings.
std::string python_list(const std::vector<std::string>& items);

}  // namespace tensorprobe
