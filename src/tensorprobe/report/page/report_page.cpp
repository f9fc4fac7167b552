#include "tensorprobe/report/page/report_page.h"

#include <algorithm>

#include "tensorprobe/report/page/head.h"
#include "tensorprobe/report/page/html.h"
#include "tensorprobe/report/page/parcel.h"
#include "tensorprobe/report/pair_order.h"

namespace tensorprobe {

using namespace page;

struct ReportPage::Draft {
  Draft(const Path& page, uint64_t bytes) : path(page), most_bytes(bytes), spool(page) {}

  Path path;
  uint64_t most_bytes;
  Spool spool;
  size_t expected = 0;
  Axes axes;
  StackIndex stacks;
  PairOrder order;
  std::mutex mutex;
  std::map<size_t, Part> added;

  void add(const Rows& rows, int64_t step, int64_t rank) {
    const size_t number = order.number_of(step, rank, rows.target().trace().folder);
    std::vector<std::string> pieces;
    Part part = pack_part(rows, {step, rank, expected > 1, is_spare(rows, rank)}, pieces);
    part.move_pieces_by(spool.add(pieces));
    const StepPair* pair = rows.pair();
    part.stack_list =
        stacks.add(rows.target().trace(), pair != nullptr ? &pair->golden.trace() : nullptr);
    const std::scoped_lock lock(mutex);
    added.insert_or_assign(number, std::move(part));
  }

  // Of more ranks than can fit, every n-th is enough to fill the page.
  bool is_spare(const Rows& rows, int64_t rank) const {
    constexpr size_t kFewRanks = 32;
    constexpr size_t kLeastBytesPerRow = 50;
    if (axes.ranks.size() <= kFewRanks) return false;
    const uint64_t bytes = axes.ranks.size() * rows.size() * kLeastBytesPerRow;
    const auto ordinal = std::distance(axes.ranks.begin(), axes.ranks.lower_bound(rank));
    return static_cast<uint64_t>(ordinal) %
               std::max<uint64_t>(bytes / std::max<uint64_t>(most_bytes, 1), 1) !=
           0;
  }

  // The parts, and their pieces, in the order in which they were expected.
  std::vector<Part> take_parts() {
    std::vector<Part> parts;
    std::vector<size_t> pieces;
    for (auto& [number, part] : added) parts.emplace_back(std::move(part)).renumber(pieces);
    spool.renumber(pieces);
    return parts;
  }
};

ReportPage::ReportPage(const Path& folder, double most_megabytes) {
  if (most_megabytes <= 0) return;
  make_folders(folder);
  draft_ =
      std::make_unique<Draft>(folder / "report.html", static_cast<uint64_t>(most_megabytes * 1e6));
}

ReportPage::~ReportPage() = default;

void ReportPage::expect(const Location& location) {
  if (!draft_) return;
  ++draft_->expected;
  draft_->order.expect(location);
  draft_->axes.steps.insert(location.step);
  draft_->axes.ranks.insert(location.rank);
}

void ReportPage::add(const StepPair& pair) {
  if (draft_) draft_->add(Rows(pair), pair.step, pair.rank);
}

void ReportPage::add(const Graph& graph, const Location& location) {
  if (draft_) draft_->add(Rows(graph), location.step, location.rank);
}

void ReportPage::add(size_t number, Parcel parcel) {
  if (draft_)
    draft_->added[number] = unpack_parcel(std::move(parcel), draft_->stacks, draft_->spool);
}

std::string ReportPage::write(const Answer& answer, std::vector<Path>& written) {
  if (!draft_) return {};
  constexpr uint64_t kRoomForNote = 1000;
  const std::vector<Part> parts = draft_->take_parts();
  const Head head(answer, parts, draft_->axes);
  HtmlFile file(draft_->path, answer.text);
  std::vector<size_t> stack_lists(parts.size());
  std::ranges::transform(parts, stack_lists.begin(), &Part::stack_list);
  Packer stacks;
  draft_->stacks.pack(stack_lists, stacks);
  file.add_piece("stacks", stacks.finish());
  for (size_t at = 0; at < head.pictures().size(); ++at)
    file.add_piece("picture-" + std::to_string(at), head.pictures()[at]);

  const uint64_t used = file.size() + embedded_size(head.pack("").size() + kRoomForNote);
  Spool& spool = draft_->spool;
  const Selection selection =
      select_pieces(parts, head.foci(), spool, std::max(used, draft_->most_bytes) - used);
  file.add_piece("head", head.pack(selection.left_out));
  for (size_t piece = 0; piece < spool.count(); ++piece) {
    if (selection.pieces[piece]) file.add_piece(std::to_string(piece), spool.read(piece));
  }
  file.commit();
  written.insert(written.begin(), draft_->path);
  return selection.left_out;
}

}  // namespace tensorprobe
