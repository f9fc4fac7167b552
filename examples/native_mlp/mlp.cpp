// The MLP of mlp.py, as an engine would run it.
//
//   mlp WEIGHTS DUMP [--bug]
//
// With --bug, the unrolled loop of `linear` forgets its remainder. That harms only a layer whose
// width is no multiple of 8.

#include <tensorprobe/native.h>

#include <array>
#include <cmath>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

namespace tp = tensorprobe::native;

namespace {

constexpr size_t kBatch = 4;
constexpr std::array<size_t, 5> kWidths{64, 128, 100, 48, 10};

struct Matrix {
  size_t rows;
  size_t columns;
  std::vector<float> values = std::vector<float>(rows * columns);

  const float* row(size_t index) const { return &values[index * columns]; }
  tp::Tensor tensor() const { return {values.data(), {rows, columns}}; }
};

struct Layer {
  Matrix weight;
  Matrix bias;
};

Matrix read_matrix(std::istream& file, size_t rows, size_t columns) {
  Matrix matrix{rows, columns};
  file.read(reinterpret_cast<char*>(matrix.values.data()),
            static_cast<std::streamsize>(matrix.values.size() * sizeof(float)));
  return matrix;
}

float dot(const float* a, const float* b, size_t count, bool has_bug) {
  std::array<float, 8> lanes{};
  size_t at = 0;
  for (; at + lanes.size() <= count; at += lanes.size()) {
    for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += a[at + lane] * b[at + lane];
  }
  float sum = 0;
  for (; at < count && !has_bug; ++at) sum += a[at] * b[at];
  for (const float lane : lanes) sum += lane;
  return sum;
}

Matrix linear(tp::Recorder& recorder, const Layer& layer, const Matrix& x, bool has_bug) {
  tp::Scope scope = recorder.scope("linear");
  scope.input(x.tensor()).parameter("weight", layer.weight.tensor());
  Matrix y{x.rows, layer.weight.rows};
  for (size_t row = 0; row < y.rows; ++row) {
    for (size_t column = 0; column < y.columns; ++column) {
      y.values[row * y.columns + column] =
          dot(x.row(row), layer.weight.row(column), x.columns, has_bug) + layer.bias.values[column];
    }
  }
  scope.output(y.tensor());
  return y;
}

void gelu(tp::Recorder& recorder, Matrix& x) {
  for (float& value : x.values) value *= (1 + std::erf(value / std::sqrt(2.0F))) / 2;
  recorder.scope("activation").output(x.tensor());  // An output alone will do.
}

}  // namespace

int main(int count, char** words) {
  const bool has_bug = count == 4 && words[3] == std::string("--bug");
  if (count != 3 && !has_bug) {
    std::cerr << "usage: mlp WEIGHTS DUMP [--bug]\n";
    return 2;
  }
  std::ifstream file(words[1], std::ios::binary);
  Matrix x = read_matrix(file, kBatch, kWidths[0]);
  std::vector<Layer> layers;
  for (size_t at = 1; at < kWidths.size(); ++at) {
    layers.push_back(
        {read_matrix(file, kWidths[at], kWidths[at - 1]), read_matrix(file, 1, kWidths[at])});
  }
  if (!file) {
    std::cerr << words[1] << ": cannot read the weights; mlp.py writes them\n";
    return 2;
  }

  tp::Recorder recorder(words[2]);
  for (size_t at = 0; at < layers.size(); ++at) {
    const tp::Scope scope = recorder.scope("layers." + std::to_string(at));
    x = linear(recorder, layers[at], x, has_bug);
    gelu(recorder, x);
  }
}
