#pragma once

// The grammar of record names, and the names of a recording's files.

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorprobe/recording/record.h"

namespace tensorprobe {

inline constexpr int64_t kFormatVersion = 1;
inline constexpr std::string_view kDumpFile = "dump.json";
inline constexpr std::string_view kDebugFile = "debug.json";
inline constexpr std::string_view kStackFile = "stack.json";
inline constexpr std::string_view kConstructFile = "construct.json";
inline constexpr std::string_view kJournalFile = "journal.txt";
inline constexpr std::string_view kErrorLogFile = "dump_error_info.log";
inline constexpr std::string_view kTensorFolder = "dump_tensor_data";

// All that we add to msprobe's format is under this key: at the top, in a record, in a tensor.
inline constexpr std::string_view kOwnKey = "tensorprobe";

// Whether stack.json and construct.json are written beside a dump that has this top level.
bool has_side_files(const Json& top);

// "blocks.2" of "blocks.2.mlp", and nothing of a name without a dot.
std::string_view without_last_part(std::string_view name);

// A name without its counter and direction: "Functional.gelu", "Module.blocks.2.mlp.MLP".
// `subject` is the operator, class or parameter, and `path` a module's.
std::string name_stem(RecordKind kind, std::string_view subject, std::string_view path = {});

std::string record_name(RecordKind kind, std::string_view stem, int64_t index, bool is_gradient);

// "<record>.<slot>", or the record's name for a saved value's empty slot.
std::string slot_name(std::string_view record, std::string_view slot);

// As msprobe's tables name a leaf.
std::string row_name(const Record& record, const Leaf& leaf);

// The record among whose outputs the tensor was, or nothing where that is unknown.
std::string producer_of(const TensorInfo& tensor);

struct ParsedName {
  RecordKind kind = RecordKind::kCall;
  bool is_gradient = false;
  std::string_view subject;
  std::string_view path;
};

// A name that follows no rule is a call of itself. The result points into `name`.
ParsedName parse_name(std::string_view name);

}  // namespace tensorprobe
