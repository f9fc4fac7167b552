#pragma once

#include <optional>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

namespace tensorprobe {

// For small results that outlive the records among which they were allocated. Those of a thousand
// ranks would cut the heap into holes, and the next ranks' records, scattered over these, would
// take twice the time. So another thread copies them, since glibc gives each thread a heap of its
// own.
template <typename... Values>
void move_apart(Values&... values) {
  std::optional<std::tuple<Values...>> copies;
  try {
    std::thread([&] {
      try {
        copies.emplace(values...);
      } catch (const std::bad_alloc&) {
        copies.reset();
      }
    }).join();
  } catch (const std::system_error&) {
    return;  // The process is out of threads.
  }
  if (copies) std::tie(values...) = std::move(*copies);
}

}  // namespace tensorprobe
