#include "tensorprobe/nan/crew_search.h"

#include <algorithm>
#include <atomic>

#include "tensorprobe/base/parallel.h"
#include "tensorprobe/cluster/finished_work.h"
#include "tensorprobe/cluster/wire.h"
#include "tensorprobe/nan/inquiry.h"
#include "tensorprobe/nan/nan_json.h"

namespace tensorprobe {
namespace {

// A worker's orders for a step begin with one of these. After the first come its carryovers.
constexpr char kGoOn = '+';
constexpr char kStop = '.';

class CrewSearcher {
 public:
  CrewSearcher(Crew& crew, const Path& output, const std::function<void(double)>& on_progress)
      : crew_(crew), work_(crew, output, "find-nan", ""), on_progress_(on_progress) {}

  CrewSearch run(const Path& dump) {
    if (look_around(dump)) {
      for (const std::span<const Location> step : steps_of(result_.survey.layout)) {
        const std::string orders = crew_.scatter(orders_for(step));
        if (orders.front() == kStop) break;
        hear(step, crew_.gather(extract_own(step, unbundled(orders.substr(1)))));
        result_.searched += step.size();
      }
    }
    for (const std::string& count : crew_.gather(std::to_string(reused_)))
      result_.reused += std::stoul(count);
    if (crew_.is_leader()) result_.search = inquiry_.finish(dump);
    const std::string answer = crew_.broadcast(packed(result_.search));
    if (!crew_.is_leader()) result_.search = unpacked_search(answer);
    return std::move(result_);
  }

 private:
  bool look_around(const Path& dump) {
    try {
      result_.survey = survey(crew_, dump);
    } catch (const CrewError&) {
      throw;
    } catch (const Error& error) {
      inquiry_.add_unreadable(error.what());
      return false;
    }
    const Survey& seen = result_.survey;
    const Shares shares(crew_, seen);
    for (const Location& location : seen.layout.locations)
      result_.readers.push_back(reader_of(location, seen, shares));
    own_count_ = static_cast<double>(std::ranges::count(result_.readers, crew_.number()));
    inquiry_.start(seen.layout);
    for (const std::string& problem : seen.problems) inquiry_.add_unreadable(problem);
    return true;
  }

  size_t reader(const Location& location) const {
    return result_.readers[static_cast<size_t>(&location - result_.survey.layout.locations.data())];
  }

  // The leader keeps what each step leaves to the next, so a rank may change its worker.
  std::vector<std::string> orders_for(std::span<const Location> step) const {
    if (!crew_.is_leader()) return {};
    std::vector<std::string> orders(crew_.count(), {inquiry_.is_settled() ? kStop : kGoOn});
    if (inquiry_.is_settled()) return orders;
    for (const Location& location : step)
      orders[reader(location)] += bundled({packed(inquiry_.carryover_for(location))});
    return orders;
  }

  std::string extract_own(std::span<const Location> step,
                          const std::vector<std::string>& carryovers) {
    std::vector<const Location*> own;
    for (const Location& location : step) {
      if (reader(location) == crew_.number()) own.push_back(&location);
    }
    std::vector<std::string> extracts(own.size());
    parallel_for(own.size(), std::min(kMostRanksAtOnce, crew_.cores()), [&](size_t at) {
      extracts[at] = extract(*own[at], carryovers.at(at));
      on_progress_(static_cast<double>(++done_) / own_count_);
    });
    return bundled(extracts);
  }

  std::string extract(const Location& location, const std::string& carryover) {
    const std::string inputs = stamp_of(location) + carryover;
    if (std::optional<std::string> finished = work_.find(entry_name(location), inputs)) {
      ++reused_;
      return std::move(*finished);
    }
    std::optional<Graph> graph;
    const Extract made = read_extract(location, unpacked_carryover(carryover), graph);
    std::string bytes = packed(made);
    // A file may become readable without a change to its stamp.
    if (made.unreadable.empty()) work_.keep(entry_name(location), inputs, bytes);
    return bytes;
  }

  void hear(std::span<const Location> step, std::vector<std::string> bundles) {
    if (!crew_.is_leader()) return;
    std::vector<std::vector<std::string>> sent;
    sent.reserve(bundles.size());
    for (std::string& bundle : bundles) sent.push_back(unbundled(std::exchange(bundle, {})));
    std::vector<size_t> taken(sent.size());
    std::vector<const std::string*> in_order;
    for (const Location& location : step)
      in_order.push_back(&sent[reader(location)].at(taken[reader(location)]++));
    // The node's other workers are waiting, so their cores are free.
    std::vector<std::pair<size_t, Extract>> held(static_cast<size_t>(available_cores()));
    parallel_in_order(
        step.size(), held.size(),
        [&](size_t at, size_t thread) {
          held[thread] = {at, unpacked_extract(*in_order[at])};
        },
        [&](size_t thread) {
          inquiry_.add(step[held[thread].first], std::move(held[thread].second));
        });
    inquiry_.end_step(step);
  }

  Crew& crew_;
  FinishedWork work_;
  const std::function<void(double)>& on_progress_;
  CrewSearch result_;
  Inquiry inquiry_;
  double own_count_ = 0;
  std::atomic<size_t> done_ = 0;
  std::atomic<size_t> reused_ = 0;
};

}  // namespace

CrewSearch search_with_crew(Crew& crew, const Path& dump, const Path& output,
                            const std::function<void(double)>& on_progress) {
  return CrewSearcher(crew, output, on_progress).run(dump);
}

}  // namespace tensorprobe
