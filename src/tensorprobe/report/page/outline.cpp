#include "tensorprobe/report/page/outline.h"

#include <algorithm>

#include "tensorprobe/recording/names.h"

namespace tensorprobe::page {
namespace {

enum Flag : uint8_t {
  kIsGradient = 1,
  kIsRecomputed = 2,
  kHasGolden = 4,
  kHasOtherName = 8,
  kHasRaised = 16,
};

// A module's result is one that a call inside it made, so that call's users are its own.
struct Edges {
  std::vector<size_t> producers;
  std::vector<size_t> handed_on;
};

void find_edges(const Sheet& sheet, size_t row, Edges& edges) {
  const Rows& rows = sheet.rows;
  edges.producers.clear();
  edges.handed_on.clear();
  const auto add = [&](size_t side, const Graph& graph, size_t node) {
    const bool is_own = side == sheet.side_of(row);
    for (Port port{node, 0}; port.leaf < graph[node].leaves.size(); ++port.leaf) {
      const bool is_handed_on =
          graph[port].is_output && graph[node].record->kind == RecordKind::kModule;
      for (const Port source : sheet.flows[side]->sources(port)) {
        const size_t other = side == 0 ? source.node : rows.row_of_golden(source.node);
        if (other != row && (is_own || rows.is_golden_only(other)))
          (is_handed_on ? edges.handed_on : edges.producers).push_back(other);
      }
    }
  };
  if (!rows.is_golden_only(row)) add(0, rows.target(), row);
  if (sheet.flows[1] && rows.golden(row) != nullptr)
    add(1, rows.pair()->golden, rows.golden_index(row));
}

void pack_rows(std::vector<size_t>& rows, size_t here, Packer& out) {
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  out.count(rows.size());
  for (const size_t row : rows) out.link(row, here);
}

void pack_names(const Record& record, Packer& out) {
  out.text(record.name);
  out.word(record.module);
  out.word(parse_name(record.name).subject);
}

}  // namespace

void pack_outline(const Sheet& sheet, size_t row, const Mark& mark, Packer& out) {
  const Node& node = sheet.rows[row];
  const Record& record = *node.record;
  const Node* golden = sheet.rows.golden(row);
  const bool has_other_name = golden != nullptr && (golden->record->name != record.name ||
                                                    golden->record->module != record.module);
  out.count((record.is_gradient ? kIsGradient : 0) | (golden != nullptr ? kHasGolden : 0) |
            (sheet.recomputation.is_recomputed(row) ? kIsRecomputed : 0) |
            (has_other_name ? kHasOtherName : 0) | (record.raised.empty() ? 0 : kHasRaised));
  out.count(static_cast<uint64_t>(record.kind));
  out.count(static_cast<uint64_t>(mark.status) + kStatusCount * static_cast<uint64_t>(mark.nan));
  pack_names(record, out);
  if (has_other_name) pack_names(*golden->record, out);
  out.count(sheet.stack_of(sheet.side_of(row), node));
  out.link(sheet.rows.row_beside(row, node.forward), row);
  thread_local Edges edges;
  find_edges(sheet, row, edges);
  pack_rows(edges.producers, row, out);
  pack_rows(edges.handed_on, row, out);
  out.estimate(mark.value);
  out.estimate(mark.limit);
}

}  // namespace tensorprobe::page
