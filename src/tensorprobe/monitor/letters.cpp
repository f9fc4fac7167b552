#include "tensorprobe/monitor/letters.h"

#include <tuple>

#include "tensorprobe/tensor/byte_cursor.h"

namespace tensorprobe::monitor {
namespace {

template <typename T, typename Of>
concept Is = std::same_as<std::remove_const_t<T>, Of>;

auto fields(Is<Series> auto& s) { return std::tie(s.kind, s.chunk, s.name); }
auto fields(Is<Part> auto& p) {
  return std::tie(p.position, p.count, p.figures, p.histogram, p.non_finite);
}
auto fields(Is<Holding> auto& h) {
  return std::tie(h.series, h.micro_step, h.part, h.splits, h.replicas, h.print);
}
auto fields(Is<Letter> auto& l) { return std::tie(l.place, l.writes, l.groups, l.holdings); }
auto fields(Is<Anomaly> auto& a) {
  return std::tie(a.rule, a.series, a.step, a.rank, a.pipeline_stage, a.micro_step, a.position,
                  a.message);
}
auto fields(Is<Reply> auto& r) { return std::tie(r.wholes, r.anomalies); }

template <typename T>
void put(std::string& out, const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::ranges::range<T>) {
    put(out, static_cast<uint32_t>(value.size()));
    for (const auto& item : value) put(out, item);
  } else {
    std::apply([&](const auto&... field) { (put(out, field), ...); }, fields(value));
  }
}

template <typename T>
void get(ByteCursor& in, T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    value = in.read<T>();
  } else if constexpr (std::ranges::range<T>) {
    for (auto count = in.read<uint32_t>(); count > 0; --count) {
      value.push_back({});
      get(in, value.back());
    }
  } else {
    std::apply([&](auto&... field) { (get(in, field), ...); }, fields(value));
  }
}

template <typename T>
std::string encoded(const T& value) {
  std::string out;
  put(out, value);
  return out;
}

template <typename T>
T decoded(std::string_view bytes) {
  ByteCursor in(bytes);
  T value;
  get(in, value);
  return value;
}

}  // namespace

std::string encode(const Letter& letter) { return encoded(letter); }
std::string encode(const Reply& reply) { return encoded(reply); }
Letter decode_letter(std::string_view bytes) { return decoded<Letter>(bytes); }
Reply decode_reply(std::string_view bytes) { return decoded<Reply>(bytes); }

}  // namespace tensorprobe::monitor
