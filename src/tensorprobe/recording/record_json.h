#pragma once

#include <string>
#include <string_view>

#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// Appends the record's value in dump.json, on one line.
void append_record(std::string& out, const Record& record);

// Reads that value, ours or msprobe's. The parent and the stack come from other files.
Record decode_record(std::string_view name, const Json& stored);

}  // namespace tensorprobe
