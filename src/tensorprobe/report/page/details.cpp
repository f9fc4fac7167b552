#include "tensorprobe/report/page/details.h"

#include <algorithm>

#include "tensorprobe/report/page/marks.h"
#include "tensorprobe/report/page/statistics.h"

namespace tensorprobe::page {
namespace {

constexpr size_t kLongestArgument = 2000;

// What one run has in a slot.
enum class Content : uint8_t { kNothing, kTensor, kArgument, kAsTarget };

enum TensorFlag : uint8_t {
  kRequiresGrad = 1,
  kHasChecksum = 2,
  kHasOddValues = 4,
  kHasRemark = 8,
};

enum CellFlag : uint8_t {
  kIsIdentical = 1,
  kDiffers = 2,
  kIsFlipped = 4,
  kIsGarbage = 8,
  kIsOfChange = 16
};

bool is_described_alike(const TensorInfo& a, const TensorInfo& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.requires_grad == b.requires_grad &&
         a.device == b.device && a.parameter == b.parameter && a.checksum == b.checksum &&
         a.nan_count == b.nan_count && a.inf_count == b.inf_count &&
         a.masked_count == b.masked_count && a.unread == b.unread && a.form == b.form &&
         a.distribution == b.distribution;
}

std::string remark_on(const TensorInfo& tensor) {
  std::string remark = tensor.unread;
  for (const Json* extra : {&tensor.form, &tensor.distribution}) {
    for (const auto& [key, value] : extra->members())
      remark += (remark.empty() ? "" : "; ") + key + ": " +
                (value.string() != nullptr ? value.text() : compact_json(value))
                    .substr(0, kLongestArgument);
  }
  return remark;
}

void pack_description(const TensorInfo& tensor, Packer& out) {
  const std::string remark = remark_on(tensor);
  const bool has_odd_values = (tensor.nan_count | tensor.inf_count | tensor.masked_count) != 0;
  out.count((tensor.requires_grad == true ? kRequiresGrad : 0) |
            (tensor.checksum.empty() ? 0 : kHasChecksum) | (has_odd_values ? kHasOddValues : 0) |
            (remark.empty() ? 0 : kHasRemark));
  out.word(tensor.dtype);
  out.word(tensor.device);
  out.word(tensor.parameter);
  out.count(tensor.shape.size());
  for (const int64_t extent : tensor.shape) out.count(static_cast<uint64_t>(extent));
  if (!tensor.checksum.empty()) out.word(tensor.checksum);
  if (has_odd_values) {
    for (const int64_t count : {tensor.nan_count, tensor.inf_count, tensor.masked_count})
      out.count(static_cast<uint64_t>(count));
  }
  if (!remark.empty()) out.word(remark);
}

void pack_content(const Leaf* leaf, const Leaf* target, Packer& out) {
  const auto announce = [&](Content content) { out.count(static_cast<uint64_t>(content)); };
  if (leaf == nullptr) return announce(Content::kNothing);
  if (leaf->tensor != nullptr) {
    if (target != nullptr && target->tensor != nullptr &&
        is_described_alike(*leaf->tensor, *target->tensor))
      return announce(Content::kAsTarget);
    announce(Content::kTensor);
    return pack_description(*leaf->tensor, out);
  }
  if (target != nullptr && target->argument != nullptr && *target->argument == *leaf->argument)
    return announce(Content::kAsTarget);
  announce(Content::kArgument);
  std::string text = argument_text(*leaf->argument);
  if (text.size() > kLongestArgument) text.replace(kLongestArgument, text.size(), " ...");
  out.word(text);
}

void pack_cell(const StepPair& pair, Port port, Packer& out) {
  const Cell& cell = pair.cell(port);
  const Measurement& measured = cell.measurement;
  const double error = judged_error(pair, port);
  out.count(static_cast<uint64_t>(cell.outcome == Outcome::kCause ? Status::kCause
                                                                  : status_of(cell.outcome)));
  out.count((measured.is_identical ? kIsIdentical : 0) | (measured.differs ? kDiffers : 0) |
            (cell.is_flipped ? kIsFlipped : 0) | (cell.is_garbage ? kIsGarbage : 0) |
            (error != measured.error() ? kIsOfChange : 0));
  out.count(static_cast<uint64_t>(measured.method) << 2 | static_cast<uint64_t>(measured.mismatch));
  if (!measured.is_known()) return;
  out.estimate(error);
  if (measured.method != Method::kTensors) return;
  const Difference& whole = *measured.difference;
  const auto count = static_cast<double>(std::max<int64_t>(whole.count, 1));
  for (const double metric :
       {1 - whole.cosine, whole.distance, whole.max_absolute_error, whole.max_relative_error,
        static_cast<double>(whole.within_one_thousandth) / count,
        static_cast<double>(whole.within_five_thousandths) / count}) {
    out.estimate(metric);
  }
}

class RowPacker {
 public:
  RowPacker(const Sheet& sheet, size_t row, Packer& out)
      : sheet_(sheet), rows_(sheet.rows), row_(row), golden_(rows_.golden(row)), out_(out) {}

  void pack() {
    const Node* target = rows_.is_golden_only(row_) ? nullptr : &rows_[row_];
    if (target != nullptr) pack_call(*target->record);
    if (golden_ != nullptr) {
      pack_call(*golden_->record);
      out_.count(sheet_.stack_of(1, *golden_));
    }
    if (target != nullptr) pack_target_leaves(*target);
    if (golden_ != nullptr) pack_golden_leaves(target != nullptr);
    out_.count(0);
  }

 private:
  void pack_call(const Record& record) {
    out_.word(record.op);
    out_.word(record.autocast);
    out_.word(record.raised);
    out_.word(record.collective.is_null() ? "" : compact_json(record.collective));
    out_.count(static_cast<uint64_t>(record.phase) << 1 | (record.grad_enabled ? 1 : 0));
  }

  void pack_target_leaves(const Node& target) {
    const StepPair* pair = rows_.pair();
    const bool is_blamed = pair != nullptr && std::ranges::count(pair->cells[row_], Outcome::kCause,
                                                                 &Cell::outcome) > 0;
    for (Port port{row_, 0}; port.leaf < target.leaves.size(); ++port.leaf) {
      const Leaf* golden = pair != nullptr ? pair->golden_leaf(port) : nullptr;
      pack_slot(&target.leaves[port.leaf], golden, is_blamed);
      if (golden != nullptr) pack_cell(*pair, port, out_);
      pack_source(0, port);
    }
  }

  void pack_golden_leaves(bool has_target) {
    for (Port port{rows_.golden_index(row_), 0}; port.leaf < golden_->leaves.size(); ++port.leaf) {
      if (has_target && is_paired(port)) continue;
      pack_slot(nullptr, &golden_->leaves[port.leaf], false);
      pack_source(1, port);
    }
  }

  bool is_paired(Port golden) const {
    const std::vector<Cell>& cells = rows_.pair()->cells[row_];
    return (golden.leaf < cells.size() && cells[golden.leaf].golden == golden) ||
           std::ranges::count(cells, golden, &Cell::golden) > 0;
  }

  void pack_slot(const Leaf* target, const Leaf* golden, bool is_exact) {
    const Leaf& leaf = target != nullptr ? *target : *golden;
    out_.count(leaf.is_output ? 2 : 1);
    out_.word(leaf.slot);
    pack_content(target, nullptr, out_);
    pack_content(golden, target, out_);
    const auto tensor_of = [](const Leaf* of) { return of != nullptr ? of->tensor : nullptr; };
    if (tensor_of(target) != nullptr || tensor_of(golden) != nullptr)
      pack_statistics(tensor_of(target), tensor_of(golden), is_exact, out_);
  }

  void pack_source(size_t side, Port port) {
    const auto sources =
        sheet_.flows[side] ? sheet_.flows[side]->sources(port) : std::span<const Port>();
    const size_t node = sources.size() == 1 ? sources[0].node : kNone;
    out_.link(side == 1 && node != kNone ? rows_.row_of_golden(node) : node, row_);
  }

  const Sheet& sheet_;
  const Rows& rows_;
  size_t row_;
  const Node* golden_;
  Packer& out_;
};

}  // namespace

void pack_details(const Sheet& sheet, size_t row, Packer& out) {
  RowPacker(sheet, row, out).pack();
}

}  // namespace tensorprobe::page
