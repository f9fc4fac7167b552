#pragma once

#include <unordered_map>

#include "tensorprobe/monitor/gauge.h"
#include "tensorprobe/monitor/letters.h"

namespace tensorprobe::monitor {

// How a tensor lies across the ranks. Each group has this rank in it.
struct Spread {
  std::vector<Ranks> splits;    // Those that hold the other shards.
  std::vector<Ranks> replicas;  // Those that should hold the same values.
  std::optional<Shape> whole;   // The shape, where it is split and that is known.
};
using SpreadPtr = std::shared_ptr<const Spread>;

struct Sample {
  Point point;
  MeasurePtr measure;  // If null, the point has its figures already, or there is no such tensor.
  int64_t count = 0;   // Of the elements that those figures are of.
  SpreadPtr spread;
  bool has_gradient = true;  // For a parameter.
};

// What has been taken in the step under way. Its measures may still be on their devices.
class Samples {
 public:
  explicit Samples(Catalog& catalog) : catalog_(catalog) {}

  bool is_empty() const { return samples_.empty(); }
  size_t size() const { return samples_.size() + addends_.size() + replaced_.size(); }
  // It replaces one of the same series and micro-step, unless that is not finite: the program may
  // have dropped a batch for it. Those of communication add up.
  void add(Sample sample);

  // The rest is for when all measures are done.
  std::vector<Point> points();
  // Adds the changes of the parameters to the points, and says what other ranks need to know.
  Letter compare(std::vector<Point>& points, bool wants_prints);
  // Gives shards the figures of their tensors, and returns how many stay shards.
  size_t make_whole(std::vector<Point>& points, const std::vector<Part>& wholes);
  void clear();

 private:
  Fingerprint print_of(const Sample& sample, Point& point);

  Catalog& catalog_;
  std::vector<Sample> samples_;
  std::unordered_map<uint64_t, size_t> places_;
  std::vector<std::pair<size_t, MeasurePtr>> addends_;
  std::vector<std::pair<size_t, MeasurePtr>> replaced_;
  std::map<Series, Sketch> last_sketches_;
};

}  // namespace tensorprobe::monitor
