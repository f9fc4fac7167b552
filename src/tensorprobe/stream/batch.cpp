#include "tensorprobe/stream/batch.h"

#include <bit>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/random.h"
#include "tensorprobe/recording/record_json.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {
namespace {

constexpr int64_t kStreamVersion = 1;

std::string key_of(DType dtype, const Shape& shape, std::string_view crc,
                   std::span<const double> sketch) {
  uint64_t hash = seed_from(shape_text(shape), static_cast<uint64_t>(dtype));
  for (const double bucket : sketch) {
    hash = random_bits(hash, std::bit_cast<uint32_t>(static_cast<float>(bucket)));
  }
  return fmt::format("{}{:016x}", crc, hash);
}

int64_t count_in(const Json& value) {
  if (value.integer() == nullptr || *value.integer() < 0)
    fail("{} is no count", compact_json(value));
  return *value.integer();
}

Batch parse_batch(std::string_view bytes) {
  const size_t start = bytes.find('\n') + 1;
  if (start == 0) fail("it has no header");
  const Json top = parse_json(bytes.substr(0, start), "its header");
  if (top["stream"] != Json(kStreamVersion)) fail("it is from another version of tensorprobe");
  Batch batch{{count_in(top["step"]), count_in(top["rank"]), top["settings"],
               top["ends_step"].is_true(), top["ends_stream"].is_true(), top["problem"].text()}};
  for (const auto& [key, extent] : top["tensors"].members()) {
    const auto offset = static_cast<uint64_t>(count_in(extent["offset"]));
    const auto size = static_cast<uint64_t>(count_in(extent["size"]));
    if (offset + size > bytes.size() - start) fail("it is cut short");
    batch.tensors.push_back({key, {start + offset, size}});
  }
  RecordDecoder decoder;
  for (const Json& entry : top["records"].items()) {
    batch.records.emplace_back(decoder.decode(entry["name"].text(), entry["record"]),
                               parse_frame(entry["source"].text()));
  }
  return batch;
}

}  // namespace

std::string stream_key(const View& view, const Summary& summary) {
  return key_of(view.dtype, view.shape, fmt::format("{:08x}", summary.crc.value_or(0)),
                summary.sketch);
}

std::string stream_key(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  return dtype ? key_of(*dtype, tensor.shape, tensor.checksum, tensor.sketch) : "";
}

void BatchBuilder::add_tensor(const std::string& key, const View& view) {
  const size_t offset = bytes_.size();
  for_each_chunk(view, [&](std::string_view chunk) { bytes_ += chunk; });
  tensors_.emplace_back(key, Json::Object{{"offset", offset}, {"size", bytes_.size() - offset}});
}

void BatchBuilder::add_record(const Record& record, const SourceLine& source) {
  records_ += records_.empty() ? R"({"name":)" : R"(,{"name":)";
  append_json_string(records_, record.name);
  records_ += R"(,"source":)";
  append_json_string(records_, source.file.empty() ? "" : frame_text(source));
  records_ += R"(,"record":)";
  append_record(records_, record);
  records_ += '}';
}

std::string BatchBuilder::take(const BatchHead& head) {
  std::string out = compact_json(Json::Object{{"stream", kStreamVersion},
                                              {"step", head.step},
                                              {"rank", head.rank},
                                              {"settings", head.settings},
                                              {"ends_step", head.ends_step},
                                              {"ends_stream", head.ends_stream},
                                              {"problem", head.problem},
                                              {"tensors", std::exchange(tensors_, {})}});
  out.pop_back();
  out.append(R"(,"records":[)").append(std::exchange(records_, {})).append("]}\n");
  return out += std::exchange(bytes_, {});
}

Batch read_batch(const Path& file) {
  const MappedFile mapped(file);
  try {
    return parse_batch(mapped.bytes());
  } catch (const Error& error) {
    fail("{}: not a batch of calls: {}", file.string(), error.what());
  }
}

}  // namespace tensorprobe
