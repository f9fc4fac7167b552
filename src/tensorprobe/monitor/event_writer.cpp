#include "tensorprobe/monitor/event_writer.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>

#include "tensorprobe/base/clock.h"

namespace tensorprobe::monitor {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename T>
void append_raw(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// A message in the wire format of Protocol Buffers.
struct Message {
  std::string bytes;

  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    bytes += static_cast<char>(value);
  }
  void integer(int field, int64_t value) {
    varint(field << 3);
    varint(static_cast<uint64_t>(value));
  }
  template <std::floating_point T>
  void real(int field, T value) {
    varint(field << 3 | (sizeof value == 8 ? 1 : 5));
    append_raw(bytes, value);
  }
  void nested(int field, std::string_view content) {
    varint(field << 3 | 2);
    varint(content.size());
    bytes += content;
  }
};

// The numbers of the fields of TensorBoard's Event, Summary, Summary.Value and HistogramProto.
enum EventField : uint8_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5 };
enum ValueField : uint8_t { kValue = 1, kTag = 1, kSimpleValue = 2, kHistogram = 5 };
enum HistogramField : uint8_t { kMin = 1, kMax, kNum, kSum, kSumSquares, kBucketLimit, kBucket };

// TFRecord's checksum: CRC-32C, rotated and offset.
uint32_t masked_crc(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t at = 0; at < table.size(); ++at) {
      table[at] = at;
      for (int bit = 0; bit < 8; ++bit) table[at] = table[at] >> 1 ^ (table[at] & 1) * 0x82F63B78;
    }
    return table;
  }();
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) crc = crc >> 8 ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 0xFF];
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

// The outer bins are drawn as wide as the others, so that one outlier does not squeeze the rest.
std::string histogram_message(std::span<const double> counts) {
  constexpr double kWidth = kAdamBounds[1] - kAdamBounds[0];
  Message message;
  std::array<double, 3> moments{};
  for (size_t at = 0; at < counts.size(); ++at) {
    const double limit = at < kAdamBounds.size() ? kAdamBounds[at] : kAdamBounds.back() + kWidth;
    message.real(kBucketLimit, limit);
    message.real(kBucket, counts[at]);
    for (size_t power = 0; power < moments.size(); ++power)
      moments[power] += counts[at] * std::pow(limit - kWidth / 2, power);
  }
  message.real(kMin, kAdamBounds.front() - kWidth);
  message.real(kMax, kAdamBounds.back() + kWidth);
  message.real(kNum, moments[0]);
  message.real(kSum, moments[1]);
  message.real(kSumSquares, moments[2]);
  return message.bytes;
}

}  // namespace

std::vector<double> bin_counts(const Point& point, const Form& form) {
  if (point.histogram.empty()) return {};
  double total = 1;
  for (const int64_t extent : form.shape) total *= static_cast<double>(extent);
  std::vector<double> counts;
  double below = 0;
  for (const int64_t count : point.histogram) {
    counts.push_back(std::max(static_cast<double>(count) - below, 0.0));
    below = static_cast<double>(count);
  }
  counts.push_back(std::max(0.0, total - below - point.figures[Figure::kNans].value_or(0)));
  return counts;
}

// TensorBoard reads a folder's files in the order of their names.
EventWriter::EventWriter(const Path& folder, const Catalog& catalog)
    : catalog_(catalog),
      file_(folder / fmt::format("events.out.tfevents.{}.{}", nanoseconds_for_names(), getpid())) {
  write_event(0, kFileVersion, "brain.Event:2");
}

void EventWriter::add(const Point& point, std::span<const Figure> figures, std::string_view tag,
                      char joint) {
  Message summary{std::move(summary_)};
  for (const Figure figure : figures) {
    if (!point.figures[figure]) continue;
    Message value;
    value.nested(kTag, fmt::format("{}{}{}", tag, joint, name_of(figure)));
    value.real(kSimpleValue, static_cast<float>(*point.figures[figure]));
    summary.nested(kValue, value.bytes);
  }
  if (point.histogram.size() == kAdamBounds.size()) {
    Message value;
    value.nested(kTag, tag);
    value.nested(kHistogram, histogram_message(bin_counts(point, catalog_.forms[point.form])));
    summary.nested(kValue, value.bytes);
  }
  summary_ = std::move(summary.bytes);
}

void EventWriter::end_step(int64_t number) {
  if (!summary_.empty()) write_event(number, kSummary, std::exchange(summary_, {}));
}

void EventWriter::write_event(int64_t step, int field, std::string_view content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  Message event;
  event.real(kWallTime, now.count());
  event.integer(kStep, step);
  event.nested(field, content);
  std::string record;
  append_raw(record, uint64_t{event.bytes.size()});
  append_raw(record, masked_crc(record));
  record += event.bytes;
  append_raw(record, masked_crc(event.bytes));
  file_.write(record);
  file_.flush();
}

}  // namespace tensorprobe::monitor
