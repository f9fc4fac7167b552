#include "tensorprobe/cluster/survey.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/json.h"
#include "tensorprobe/cluster/digest.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// In place of a location's size: its step's folder is empty, and find_layout has made it up.
constexpr int64_t kMadeUp = -1;

int64_t integer_of(const Json& value) { return value.integer() != nullptr ? *value.integer() : 0; }

// Enough to tell a copy from another recording. Times would not survive the copying.
int64_t size_of(const Location& location) {
  if (!location.kernel_folders.empty()) return std::ssize(location.kernel_folders);
  const Path folder = location.dump_file.parent_path();
  for (const Path& file : {location.dump_file, folder / kDebugFile, folder / kJournalFile}) {
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(file, error);
    if (!error) return static_cast<int64_t>(size);
  }
  return path_exists(folder) ? 0 : kMadeUp;
}

// 0 for a rank's own folder, 1 for msprobe's "rank", and 2 + pid for "proc<pid>". The numbers that
// find_layout gives such processes depend on what else lies on the same disk.
int64_t folder_order(const Location& location, Extent extent) {
  if (extent == Extent::kRank || !location.kernel_folders.empty()) return 0;
  const std::string name = location.dump_file.parent_path().filename().string();
  if (name == "rank") return 1;
  if (!name.starts_with("proc")) return 0;
  return 2 + std::min(parse_index(name.substr(4)).value_or(0), INT64_MAX - 2);
}

struct OwnOutlook {
  Layout layout{};
  std::string text;
};

OwnOutlook look(const Path& path) {
  OwnOutlook view;
  try {
    view.layout = find_layout(path);
  } catch (const Error& error) {
    std::error_code ignored;
    const bool is_absent =
        std::filesystem::status(path, ignored).type() == std::filesystem::file_type::not_found ||
        std::string_view(error.what()).starts_with(path.string() + ": no recording here");
    view.text = compact_json(Json::Object{{"error", error.what()}, {"is_absent", is_absent}});
    return view;
  }
  Json::Array places;
  for (const Location& location : view.layout.locations) {
    Json::Array place{location.step, location.rank, folder_order(location, view.layout.extent),
                      size_of(location), location.dump_file.string()};
    for (const Path& folder : location.kernel_folders) place.emplace_back(folder.string());
    places.emplace_back(std::move(place));
  }
  view.text = compact_json(Json::Object{{"extent", static_cast<int>(view.layout.extent)},
                                        {"places", std::move(places)}});
  return view;
}

// Workers that see the same, as those of one node do. Only the first of them sends it.
struct Outlook {
  Workers workers;
  Json seen;
};

std::vector<Outlook> exchange_views(Crew& crew, const std::string& own) {
  const std::vector<std::string> digests = crew.all_gather(digest_of(own));
  std::vector<Outlook> views;
  std::map<std::string_view, size_t> numbers;
  for (size_t worker = 0; worker < digests.size(); ++worker) {
    const auto [entry, is_new] = numbers.try_emplace(digests[worker], views.size());
    if (is_new) views.emplace_back();
    views[entry->second].workers.push_back(worker);
  }
  const bool speaks = views[numbers[digests[crew.number()]]].workers.front() == crew.number();
  const std::vector<std::string> texts = crew.all_gather(speaks ? own : "");
  for (Outlook& view : views)
    view.seen = parse_json(texts[view.workers.front()], "a worker's view");
  return views;
}

class Union {
 public:
  Union(const Crew& crew, const std::vector<Outlook>& views, const Layout& own)
      : crew_(crew), views_(views), own_(own) {}

  Survey make() {
    survey_.layout.extent = Extent::kRank;
    for (size_t view = 0; view < views_.size(); ++view) add(view);
    if (sightings_.empty()) throw Error(views_.front().seen["error"].text());
    for (auto at = sightings_.begin(); at != sightings_.end(); ++at) {
      const auto next = std::next(at);
      const bool has_company =
          next != sightings_.end() && std::get<0>(next->first) == std::get<0>(at->first);
      const Sighting largest = std::ranges::max(at->second, {}, &Sighting::size);
      if (largest.size != kMadeUp || !has_company) place(at->first, at->second, largest);
    }
    if (survey_.layout.extent == Extent::kRank && survey_.layout.locations.size() > 1) {
      const std::vector<Location>& all = survey_.layout.locations;
      survey_.layout.extent = all.front().step == all.back().step ? Extent::kStep : Extent::kRun;
    }
    return std::move(survey_);
  }

 private:
  using Key = std::tuple<int64_t, int64_t, int64_t>;  // The step, folder_order and the rank.
  struct Sighting {
    size_t view;
    size_t index;
    int64_t size;
  };

  std::string name_of(const Outlook& view) const {
    const size_t others = view.workers.size() - 1;
    return crew_.name_of(view.workers.front()) +
           (others == 0 ? "" : " and " + counted(others, "other"));
  }

  void add(size_t number) {
    const Outlook& view = views_[number];
    if (const std::string* error = view.seen["error"].string()) {
      if (view.seen["is_absent"].is_true()) {
        survey_.warnings.push_back(fmt::format("nothing for {}: {}", name_of(view), *error));
      } else {
        survey_.problems.push_back(fmt::format("{}: {}", name_of(view), *error));
      }
      return;
    }
    survey_.layout.extent =
        std::min(survey_.layout.extent, static_cast<Extent>(integer_of(view.seen["extent"])));
    const Json::Array& places = view.seen["places"].items();
    for (size_t index = 0; index < places.size(); ++index) {
      const auto field = [&](size_t at) { return integer_of(places[index].items().at(at)); };
      sightings_[{field(0), field(2), field(1)}].push_back({number, index, field(3)});
    }
  }

  Location location_of(const Sighting& sighting) const {
    const Outlook& view = views_[sighting.view];
    if (std::ranges::binary_search(view.workers, crew_.number()))
      return own_.locations[sighting.index];
    const Json::Array& place = view.seen["places"].items()[sighting.index].items();
    Location location{place.at(4).text(), integer_of(place[0]), integer_of(place[1])};
    for (size_t at = 5; at < place.size(); ++at)
      location.kernel_folders.emplace_back(place[at].text());
    return location;
  }

  // An empty folder gives way to one with a recording. Of two recordings, the larger is judged.
  void place(const Key& key, const std::vector<Sighting>& sightings, const Sighting& largest) {
    std::vector<size_t> seeing;
    const Sighting* chosen = &largest;
    const Sighting* rival = nullptr;
    for (const Sighting& sighting : sightings) {
      if (sighting.size != largest.size) {
        if (sighting.size > 0) rival = &sighting;
        continue;
      }
      seeing.push_back(sighting.view);
      if (std::ranges::binary_search(views_[sighting.view].workers, crew_.number()))
        chosen = &sighting;
    }
    Location location = location_of(*chosen);
    std::vector<Location>& all = survey_.layout.locations;
    const bool follows = !all.empty() && all.back().step == location.step;
    location.extra_process = std::get<1>(key) != 0 && follows ? all.back().extra_process + 1 : 0;
    if (rival != nullptr) {
      survey_.problems.push_back(fmt::format(
          "{}: {} and {} see different recordings of step {} of rank {}; only the first was judged",
          location_of(largest).dump_file.parent_path().string(), name_of(views_[largest.view]),
          name_of(views_[rival->view]), location.step, location.rank));
    }
    all.push_back(std::move(location));
    survey_.audience_of.push_back(audience(seeing));
  }

  size_t audience(const std::vector<size_t>& seeing) {
    const auto [entry, is_new] = audiences_.try_emplace(seeing, survey_.audiences.size());
    if (is_new) {
      Workers& workers = survey_.audiences.emplace_back();
      for (const size_t view : seeing)
        workers.insert(workers.end(), views_[view].workers.begin(), views_[view].workers.end());
      std::ranges::sort(workers);
    }
    return entry->second;
  }

  const Crew& crew_;
  const std::vector<Outlook>& views_;
  const Layout& own_;
  std::map<Key, std::vector<Sighting>> sightings_;
  std::map<std::vector<size_t>, size_t> audiences_;
  Survey survey_;
};

}  // namespace

const Workers& Survey::seers_of(const Location& location) const {
  static const Workers kNobody;
  const auto order = [](const Location& one) {
    return std::tuple(one.step, one.extra_process, one.rank);
  };
  const auto found = std::ranges::lower_bound(layout.locations, order(location), {}, order);
  if (found == layout.locations.end() || order(*found) != order(location)) return kNobody;
  return audiences[audience_of[static_cast<size_t>(found - layout.locations.begin())]];
}

Survey survey(Crew& crew, const Path& path) {
  if (crew.count() == 1) {
    Survey alone{.layout = find_layout(path), .audiences = {{0}}};
    alone.audience_of.resize(alone.layout.locations.size());
    return alone;
  }
  const OwnOutlook own = look(path);
  const std::vector<Outlook> views = exchange_views(crew, own.text);
  return Union(crew, views, own.layout).make();
}

}  // namespace tensorprobe
