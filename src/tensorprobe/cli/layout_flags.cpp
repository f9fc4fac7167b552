#include "tensorprobe/cli/layout_flags.h"

#include <CLI/CLI.hpp>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/capture/setting.h"

namespace tensorprobe {
namespace {

constexpr int64_t kMostRanks = 1 << 20;
constexpr const char* kGroup = "Parallel layouts: the target's value, then the golden run's";

struct Size {
  std::string_view name;
  int64_t ParallelSizes::*member;
  const char* help;
};

constexpr std::array<Size, 4> kSizes{
    {{"rank_size", &ParallelSizes::ranks, "The number of ranks"},
     {"tp", &ParallelSizes::tensor, "The tensor-parallel size"},
     {"pp", &ParallelSizes::pipeline, "The number of pipeline stages"},
     {"vpp", &ParallelSizes::virtual_stages, "The virtual stages in each"}}};

void read_sizes(const Json& stored, const std::string& origin, ParallelSizes& sizes) {
  constexpr std::array<std::string_view, 5> kKeys{"rank_size", "tp", "pp", "vpp", "order"};
  for (const auto& [key, value] : stored.members()) {
    const Setting setting{origin, key, value};
    const auto* size = std::ranges::find(kSizes, key, &Size::name);
    if (size != kSizes.end()) {
      sizes.*size->member = setting.whole(1, kMostRanks);
    } else if (key != "order") {
      fail(R"({}: unknown key "{}" in "parallel_merge"{})", origin, key, did_you_mean(key, kKeys));
    } else if (value.string() == nullptr) {
      setting.refuse("text such as \"tp-dp-pp\"");
    } else {
      sizes.order = value.text();
    }
  }
  try {
    sizes.check();
  } catch (const Error& error) {
    fail("{}: {}", origin, error.what());
  }
}

}  // namespace

void add_layout_flags(CLI::App& command, Layouts& layouts) {
  for (const Size& size : kSizes) {
    const auto set = [&layouts, member = size.member](const std::vector<int64_t>& values) {
      for (size_t side = 0; side < values.size(); ++side) layouts[side].*member = values[side];
    };
    command
        .add_option_function<std::vector<int64_t>>("--" + std::string(size.name), set, size.help)
        ->type_name("N")
        ->expected(1, 2)
        ->delimiter(',')
        ->check(CLI::Range(int64_t{1}, kMostRanks).description(""))
        ->group(kGroup);
  }
  const auto set_orders = [&layouts](const std::vector<std::string>& orders) {
    layouts[0].order = orders.front();
    layouts[1].order = orders.back();
  };
  command
      .add_option_function<std::vector<std::string>>("--order", set_orders,
                                                     "Of the ranks; by default tp-cp-ep-dp-pp")
      ->type_name("AXES")
      ->expected(1, 2)
      ->delimiter(',')
      ->group(kGroup);
}

void read_parallel_merge(const Json& merge, const std::string& origin, Layouts& layouts) {
  if (merge.is_null()) return;
  if (merge.object() == nullptr) Setting{origin, "parallel_merge", merge}.refuse("an object");
  if (merge["npu"].is_null() && merge["bench"].is_null())
    return read_sizes(merge, origin, layouts[0]);
  for (const auto& [side, sizes] : merge.members()) {
    if ((side != "npu" && side != "bench") || sizes.object() == nullptr)
      Setting{origin, "parallel_merge", merge}.refuse(R"(an object for "npu" and one for "bench")");
    read_sizes(sizes, origin, layouts[side == "npu" ? 0 : 1]);
  }
}

}  // namespace tensorprobe
