#pragma once

// Turns a call's records into what a worker needs to replay it. pytorch/_replay/request.py reads
// it.

#include <functional>

#include "tensorprobe/recording/record.h"

namespace tensorprobe {

// MindTorch is PyTorch's interface on MindSpore's tensors.
enum class CheckedFramework : uint8_t { kPyTorch, kMindSpore, kMindTorch };
// As a dump spells it. One that does not say is PyTorch's.
CheckedFramework parse_framework(std::string_view name);
std::string_view framework_name(CheckedFramework framework);

// A call as it was recorded.
struct RecordedCall {
  const Record* forward = nullptr;
  const Record* backward = nullptr;  // May be null.
  bool is_ours = true;
  const Json* settings = nullptr;
  // An object with "file", and for raw bytes "position" and "size". Null if no values were kept.
  std::function<Json(const TensorInfo&)> locate;
  CheckedFramework framework = CheckedFramework::kPyTorch;
};

struct RequestOptions {
  uint64_t seed = 1234;
  bool replays = false;   // Run it on the device, even if its results were recorded.
  bool rebuilds = false;  // Make up its inputs, even if they were recorded.
};

Json::Object request_for(const RecordedCall& call, const RequestOptions& options);

// A path need not be UTF-8, as text in JSON must.
Json encoded_path(const Path& path);

// Why the record does not say enough to replay it, or nothing.
std::string why_incomplete(const Record& forward);

// Equal for calls that differ only in the values of their tensors.
std::string signature_of(const RecordedCall& call);

// "gelu", of Functional.gelu.2.forward.
std::string_view bare_name(const Record& record);
// Whether its results were made by recorded calls, as those of a custom Function may be.
bool has_insides(const Record& forward);

}  // namespace tensorprobe
