#include "tensorprobe/capture/single_save.h"

#include <fmt/core.h>

#include "tensorprobe/capture/step_output.h"
#include "tensorprobe/kernels/widened_npy.h"

namespace tensorprobe {
namespace {

Json statistics_of(const View& view) {
  const Summary summary = summarize(view);
  const auto known = [&](Json value) { return summary.count > 0 ? std::move(value) : Json(); };
  return Json::Object{{"max", known(summary.max)},
                      {"min", known(summary.min)},
                      {"mean", known(summary.mean)},
                      {"norm", known(summary.norm)},
                      {"shape", Json::Array(view.shape.begin(), view.shape.end())}};
}

}  // namespace

SingleSaver::SingleSaver(const Path& root) : root_(std::filesystem::absolute(root)) {
  make_folders(root_);
}

template <typename Work>
void SingleSaver::write(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    if (!std::exchange(has_failed_, true)) warn(fmt::format("SingleSave: {}", error.what()));
  }
}

void SingleSaver::next_step() {
  ++step_;
  micro_steps_.clear();
}

void SingleSaver::set_earlier_run_aside(const std::string& tag, const std::string& rank) {
  if (std::exchange(claimed_[tag], rank) == rank) return;
  const std::string notice = move_earlier_run(root_ / "data" / tag, rank);
  if (!notice.empty()) warn(notice);
}

void SingleSaver::save(const std::string& tag, int64_t rank, std::optional<int64_t> micro_step,
                       Container container, const Tensors& tensors) {
  write([&] {
    const std::string name = fitted_file_name(tag);
    const std::string process = fmt::format("rank{}", rank);
    set_earlier_run_aside(name, process);
    Path folder = root_ / "data" / name / fmt::format("step{}", step_) / process;
    if (micro_step) folder /= fmt::format("micro_step{}", *micro_step);
    make_folders(folder);
    Json::Object by_key;
    Json::Array in_order;
    for (const auto& [key, view] : tensors) {
      const bool is_alone = container == Container::kNone;
      write_widened_npy(
          folder / (fitted_file_name(is_alone ? tag : fmt::format("{}.{}", tag, key)) + ".npy"),
          view);
      by_key.emplace_back(key, in_order.emplace_back(statistics_of(view)));
    }
    const Json data = container == Container::kDict   ? Json(by_key)
                      : container == Container::kList ? Json(in_order)
                                                      : in_order.at(0);
    write_file(folder / (name + ".json"), indented_json(Json::Object{{"data", data}}));
  });
}

void SingleSaver::save_config(const Json& config) {
  write([&] { write_file(root_ / "configurations.json", indented_json(config)); });
}

}  // namespace tensorprobe
