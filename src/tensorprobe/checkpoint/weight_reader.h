#pragma once

// Reads weights tile by tile, so that memory does not grow with a tensor, however it is cut or
// ordered in its files.

#include <functional>
#include <map>
#include <mutex>

#include "tensorprobe/checkpoint/weight.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe::checkpoint {

// Every error names the file.
class WeightReader {
 public:
  // The weight must outlive the reader.
  explicit WeightReader(const Weight& weight) : weight_(weight) {}

  // The elements of a box that is not empty, in row-major order, until the next call.
  View read(const Box& box);

 private:
  const std::byte* read_piece(const Piece& piece);
  void fetch(const Piece& piece, uint64_t position, std::span<char> out);

  const Weight& weight_;
  std::map<const Path*, InputFile> files_;
  std::map<std::pair<const Path*, uint64_t>, std::string> inflated_;
  std::string runs_;
  std::string tile_;
  std::optional<ElementReader> elements_;
};

// Visits two weights of one shape until `visit` returns false. Returns whether it never did.
using TileVisitor = std::function<bool(const Box& box, const View& target, const View& golden)>;
bool for_each_tile(const Weight& target, const Weight& golden, const TileVisitor& visit);

// Steps to the next index of a shape in row-major order. False after the last.
bool advance(Shape& index, const Shape& shape);

// Holds storages against the checksums that their files have for them, each only once.
class DamageCheck {
 public:
  // Throws if one differs. Any thread may call this.
  void operator()(const Weight& weight);

 private:
  std::mutex mutex_;
  std::map<std::pair<const Path*, uint64_t>, uint32_t> sums_;
};

}  // namespace tensorprobe::checkpoint
