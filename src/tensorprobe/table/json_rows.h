#pragma once

#include <utility>

#include "tensorprobe/base/json.h"
#include "tensorprobe/table/cell_sink.h"

namespace tensorprobe {

// Gathers rows as objects, by the names of their columns.
class JsonRows final : public CellSink {
 public:
  explicit JsonRows(std::vector<std::string> columns) : columns_(std::move(columns)) {}

  void end_row() override { rows_.push_back(std::exchange(row_, {})); }
  void word(std::string_view cell) override { add(cell); }
  void number(const Number& cell) override { add(cell); }
  void flag(bool cell) override { add(cell); }
  void frames(const std::vector<std::string>& cell) override {
    add(Json::Array(cell.begin(), cell.end()));
  }

  std::vector<Json::Object> take() { return std::exchange(rows_, {}); }

 private:
  void add(Json cell) { row_.emplace_back(columns_.at(row_.size()), std::move(cell)); }

  std::vector<std::string> columns_;
  Json::Object row_;
  std::vector<Json::Object> rows_;
};

}  // namespace tensorprobe
