#pragma once

// The wire format of Protocol Buffers, as far as tensor files need it.

#include "tensorprobe/tensor/byte_cursor.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe::protobuf {

struct Field {
  uint64_t number;
  uint64_t value = 0;
  std::string_view bytes;  // Within the message. They have not been touched.
  bool has_bytes = false;
};

// Throws on what is no field.
Field read_field(ByteCursor& cursor);

// The repeated field 1 of a message, packed or not. Throws on an impossible shape.
Shape read_shape(std::string_view message);

}  // namespace tensorprobe::protobuf
