#pragma once

// Some records of one step, with the tensors that no earlier batch of that step had. It is one line
// of JSON, then the tensors' bytes.

#include <unordered_map>

#include "tensorprobe/kernels/summary.h"
#include "tensorprobe/recording/source_line.h"

namespace tensorprobe {

// What a tensor goes by in a stream. The two agree, for a record that has a CRC.
std::string stream_key(const View& view, const Summary& summary);
std::string stream_key(const TensorInfo& tensor);

struct BatchHead {
  int64_t step = 0;
  int64_t rank = 0;
  Json settings;
  bool ends_step = false;
  bool ends_stream = false;
  std::string problem;  // What the checker must know that it has not been sent.
};

class BatchBuilder {
 public:
  void add_tensor(const std::string& key, const View& view);
  void add_record(const Record& record, const SourceLine& source);

  size_t size() const { return records_.size() + bytes_.size(); }
  // Leaves the builder empty.
  std::string take(const BatchHead& head);

 private:
  std::string records_;
  Json::Object tensors_;
  std::string bytes_;
};

struct Batch {
  struct Extent {
    uint64_t position;  // In the file.
    uint64_t size;
  };

  BatchHead head;
  std::vector<std::pair<Record, SourceLine>> records;
  std::vector<std::pair<std::string, Extent>> tensors;
};

Batch read_batch(const Path& file);

}  // namespace tensorprobe
