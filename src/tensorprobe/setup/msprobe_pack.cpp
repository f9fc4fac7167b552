#include "tensorprobe/setup/msprobe_pack.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/setup/snapshot_file.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

Entries hyperparameters_of(const Json& stored) {
  Entries entries;
  for (const auto& [name, value] : stored.members()) {
    const bool is_repeated = value["description"].text() == "duplicate_value";
    for (const Json& one : is_repeated ? value["values"].items() : Json::Array{value}) {
      // A bare flag has the next option for its value.
      flatten(Json::Object{{name, one.text().starts_with("--") ? Json(true) : one}}, "", entries);
    }
  }
  return entries;
}

Entries packages_of(std::string_view text) {
  Entries entries;
  for (const std::string& line : split(text, "\r\n")) {
    const Words parts = split(line, "= ");
    if (parts.size() == 2) entries.push_back({parts[0], parts[1]});
  }
  return entries;
}

void add_tensors(const std::string& name, const Json& stored, std::vector<Held>& all) {
  if (stored["norm"].number() != nullptr) {
    const auto figure = [&](const char* key) {
      if (stored[key].number() == nullptr) fail("{} has no {}", name, key);
      return *stored[key].number();
    };
    all.push_back({name, std::make_shared<TensorInfo>(TensorInfo{.max = figure("max"),
                                                                 .min = figure("min"),
                                                                 .mean = figure("mean"),
                                                                 .norm = figure("norm")})});
  } else if (stored.object() == nullptr) {
    all.push_back({name});
  }
  const std::string prefix = name.empty() ? "" : name + ".";
  for (const auto& [key, member] : stored.members()) {
    if (member.number() == nullptr) add_tensors(prefix + key, member, all);
  }
}

// Its frames have no line break before the code.
SourceLine source_of(const Json& stack) {
  Frames frames;
  for (const Json& stored : stack.items()) {
    std::string frame = stored.text();
    const size_t function = frame.find(", in ");
    const size_t code = function == std::string::npos ? function : frame.find(", ", function + 1);
    if (code != std::string::npos) frame.insert(code + 2, "\n ");
    frames.insert(frames.begin(), frame);
  }
  return source_line(frames);
}

class Reader {
 public:
  explicit Reader(const ZipReader& zip) : zip_(zip) {}

  Snapshot read() {
    read_settings();
    for (int64_t rank = 0; rank < kMostRanks; ++rank) {
      read_steps(Item::kWeights, "weights/step{}/rank{}/weight.json", rank);
      read_steps(Item::kBatches, "dataset/step{}/rank{}/dataset.json", rank);
      read_random_calls(rank);
    }
    if (snapshot_.ranks.empty() && snapshot_.unreadable.empty())
      fail("the zip has neither tensorprobe's entries nor msprobe's");
    if (!snapshot_.ranks.empty()) snapshot_.rank_count = snapshot_.ranks.rbegin()->first + 1;
    return std::move(snapshot_);
  }

 private:
  template <typename Use>
  bool with_text(const std::string& name, Use use) {
    if (!zip_.contains(name)) return false;
    try {
      use(zip_.read(name, kMostTypedBytes));
    } catch (const Error& error) {
      snapshot_.unreadable.push_back(fmt::format("{}: {}", name, without_quotation(error.what())));
    }
    return true;
  }

  template <typename Use>
  bool with_json(const std::string& name, Use use) {
    return with_text(name, [&](const std::string& text) { use(parse_json(text, "it")); });
  }

  void keep(Item item, Entries entries) {
    if (!entries.empty()) snapshot_.ranks[0].settings[item] = std::move(entries);
  }

  void read_settings() {
    with_json("env", [&](const Json& stored) {
      snapshot_.ranks[0].settings[Item::kEnvironment] =
          secrets_.cleaned_environment(entries_of(stored));
    });
    with_text("pip", [&](const std::string& text) { keep(Item::kPackages, packages_of(text)); });
    with_json("hyperparameters/hyperparameters_static.json", [&](const Json& stored) {
      keep(Item::kHyperparameters, secrets_.cleaned(hyperparameters_of(stored)));
    });
    with_json("hyperparameters/hyperparameters_dynamic.json", [&](const Json& stored) {
      keep(Item::kMegatron, secrets_.cleaned(hyperparameters_of(stored)));
    });
  }

  void read_steps(Item item, std::string_view pattern, int64_t rank) {
    int64_t step = 0;
    const auto add = [&](const Json& stored) {
      std::vector<Held> all;
      add_tensors("", stored, all);
      snapshot_.ranks[rank].tensors[item][step] = std::move(all);
    };
    while (with_json(fmt::format(fmt::runtime(pattern), step, rank), add)) ++step;
  }

  // The entry is there, and empty, when tracking was never turned on.
  void read_random_calls(int64_t rank) {
    with_json(fmt::format("random/rank{}.json", rank), [&](const Json& stored) {
      std::vector<RandomCalls> all;
      for (const auto& [function, sites] : stored.members()) {
        for (const Json& site : sites.items()) {
          const int64_t* count = site["count"].integer();
          if (count == nullptr || *count < 0 || *count > INT32_MAX)
            fail("{} has no count", function);
          all.push_back({function, "", secrets_.cleaned(source_of(site["stack"])), *count});
        }
      }
      if (!all.empty()) snapshot_.ranks[rank].random_calls = std::move(all);
    });
  }

  const ZipReader& zip_;
  Secrets secrets_;
  Snapshot snapshot_{.origin = Origin::kMsprobe};
};

}  // namespace

Snapshot read_msprobe_pack(const ZipReader& zip) { return Reader(zip).read(); }

bool msprobe_tracks(std::string_view function) {
  return is_one_of(
      function,
      "random.random random.randint random.uniform random.choice np.random.rand np.random.randint "
      "np.random.choice np.random.normal torch.rand torch.randint torch.randn torch.rand_like "
      "torch.randint_like torch.randn_like torch.manual_seed torch.Tensor.exponential_ "
      "torch.Tensor.geometric_ torch.Tensor.log_normal_ torch.Tensor.cauchy_ "
      "mindspore.manual_seed mindspore.ops.rand mindspore.ops.randint mindspore.ops.randn");
}

}  // namespace tensorprobe::setup
