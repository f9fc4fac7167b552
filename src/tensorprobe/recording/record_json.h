#pragma once

#include <string>
#include <string_view>

#include "tensorprobe/base/json_nodes.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// Appends the record's value in dump.json, on one line.
void append_record(std::string& out, const Record& record);

// Reads such values, ours or msprobe's. The parent and the stack come from other files.
class RecordDecoder {
 public:
  Record decode(std::string_view name, const Json& stored);
  Record decode(std::string_view name, const JsonNode& stored);

 private:
  struct Recent {
    uint64_t hash = 0;
    Value::Tensor tensor;
  };

  Value::Tensor decode_tensor(const JsonNode& stored);
  Value decode_value(const JsonNode& stored);
  Value::List decode_list(const JsonNode& stored);
  Value::Dict decode_dict(const JsonNode& stored);

  // msprobe describes a tensor anew wherever it is used. Those descriptions share one TensorInfo.
  std::vector<Recent> recent_;
};

}  // namespace tensorprobe
