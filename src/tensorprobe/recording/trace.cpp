#include "tensorprobe/recording/trace.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "tensorprobe/base/allocator.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/graph_dump/kernel_trace.h"
#include "tensorprobe/recording/journal.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {
namespace {

// A closure that the optimizer calls runs the model, and is no part of the update.
bool is_in_optimizer(const Frames& frames) {
  for (const std::string& frame : frames) {
    const std::string_view place = std::string_view(frame).substr(0, frame.find('\n'));
    for (const char* folder : {"/torch/optim/", "/mindspore/nn/optim/", "/mindspore/mint/optim/",
                               "/mindspore/experimental/optim/"}) {
      if (place.find(folder) != std::string::npos) return true;
    }
    if (place.find("/torch/nn/") != std::string::npos || place.ends_with("closure, ")) break;
  }
  return false;
}

class TraceBuilder {
 public:
  explicit TraceBuilder(const Path& folder) { trace_.folder = folder; }

  // `parse` takes the visitor of the records, and returns the rest.
  void read_dump(const std::function<Json(const NodeVisitor&)>& parse, const std::string& origin) {
    RecordDecoder decoder;
    std::string damage;  // Held back, since a newer format would explain it.
    const Json top = parse([&](const JsonNode& stored) {
      const std::string_view name = stored.key;
      expect_heap_growth(trace_.records.size());
      try {
        marks_recomputation_ = marks_recomputation_ || !stored["is_recompute"].is_null();
        trace_.records.push_back(decoder.decode(name, stored));
      } catch (const Error& error) {
        if (damage.empty()) damage = fmt::format("{}: record {}: {}", origin, name, error.what());
      }
    });
    if (top["data"].object() == nullptr) fail("{}: not a dump: it has no \"data\"", origin);
    read_header(top, origin);
    if (!damage.empty()) throw Error(damage);
    index_records();
  }

  void read_stacks(const JsonNode& stored) {
    for (const JsonNode& entry : stored.members()) {
      // Since version 8 an entry is [names, frames]. Before, the key was the one name.
      const JsonNode* names = entry.items().size == 2 ? entry.items().first : nullptr;
      const bool is_shared = names != nullptr && names->kind == JsonNode::Kind::kArray;
      const JsonNode::Children texts = (is_shared ? names[names->extent] : entry).items();
      const auto index = static_cast<int>(trace_.stacks.size());
      Frames& frames = trace_.stacks.emplace_back();
      frames.reserve(texts.size);
      for (const JsonNode& frame : texts) frames.emplace_back(frame.text);
      const auto assign = [&](std::string_view name) {
        if (Record* record = find(name)) record->stack = index;
      };
      if (is_shared) {
        for (const JsonNode& name : names->items()) assign(name.text);
      } else {
        assign(entry.key);
      }
      has_shared_stacks_ = is_shared;
    }
  }

  void read_construct(const JsonNode& stored) {
    if (trace_.task == "structure" && trace_.records.empty()) make_empty_records(stored);
    const Record* around = nullptr;
    for (const JsonNode& parent : stored.members()) {
      Record* record = find(parent.key);
      if (record == nullptr) continue;
      record->parent = (parent.items().size == 0 ? parent : *parent.items().begin()).text;
      if (around == nullptr || around->name != record->parent) around = find(record->parent);
      trace_.links[position_of(record)].parent = position_of(around);
      if (lacks_places() && record->kind == RecordKind::kCall) {
        record->module = parse_name(record->parent).path;
        if (record->parent == "optimizer") record->phase = Phase::kOptimizer;
      }
    }
  }

  // The records can be compared without these files, but not explained.
  void read_side_file(const Path& path, void (TraceBuilder::*read)(const JsonNode&)) {
    if (!needs_side_files_ && !path_exists(path)) return;
    try {
      read_json_nodes(path, {}, [&](const JsonNode& stored) { (this->*read)(stored); });
    } catch (const Error& error) {
      trace_.problems.emplace_back(error.what());
    }
  }

  Trace finish() {
    std::unordered_map<std::string_view, int> module_stacks;
    for (Record& record : trace_.records) {
      const Record* forward = find(record.forward);
      if (forward != nullptr) record.stack = forward->stack;
      trace_.links[position_of(&record)].forward = position_of(forward);
      if (record.kind == RecordKind::kModule) module_stacks[record.module] = record.stack;
      if (record.kind == RecordKind::kParameterGradients && module_stacks.contains(record.module)) {
        record.stack = module_stacks[record.module];
      }
    }
    if (lacks_places()) place_calls();
    // Only msprobe 26 shares stacks and has no mark for recomputation.
    trace_.hashes_raw_bits = trace_.is_ours || (has_shared_stacks_ && !marks_recomputation_ &&
                                                trace_.framework == "pytorch");
    return std::move(trace_);
  }

 private:
  void index_records() {
    trace_.links.resize(trace_.records.size());
    by_name_.reserve(trace_.records.size());
    for (Record& record : trace_.records) by_name_[record.name] = &record;
  }

  bool lacks_places() const { return !trace_.is_ours || has_only_names_; }

  void make_empty_records(const JsonNode& construct) {
    RecordDecoder decoder;
    const Json nothing = Json::Object{};
    for (const JsonNode& entry : construct.members()) {
      trace_.records.push_back(decoder.decode(entry.key, nothing));
    }
    has_only_names_ = true;
    index_records();
  }

  // msprobe puts a backward record under whichever module is open then, and marks an optimizer's
  // calls only at level mix.
  void place_calls() {
    std::vector<bool> is_of_optimizer(trace_.stacks.size());
    std::transform(trace_.stacks.begin(), trace_.stacks.end(), is_of_optimizer.begin(),
                   is_in_optimizer);
    for (Record& record : trace_.records) {
      if (record.kind != RecordKind::kCall) continue;
      const size_t forward = trace_.links[position_of(&record)].forward;
      if (forward < trace_.records.size()) record.module = trace_.records[forward].module;
      if (!record.is_gradient && record.stack >= 0 &&
          is_of_optimizer[static_cast<size_t>(record.stack)])
        record.phase = Phase::kOptimizer;
    }
  }

  void read_header(const Json& top, const std::string& origin) {
    trace_.task = top["task"].text();
    trace_.framework = top["framework"].text();
    trace_.level = top["level"].text();
    const Json& own = top[kOwnKey];
    trace_.is_ours = !own.is_null();
    if (!trace_.is_ours) return;
    needs_side_files_ = has_side_files(top);
    const int64_t* version = own["format"].integer();
    if (version == nullptr || *version > kFormatVersion) {
      fail("{}: format {} is newer than this tensorprobe reads ({}); upgrade tensorprobe", origin,
           compact_json(own["format"]), kFormatVersion);
    }
    trace_.settings = own["settings"];
    if (const int64_t* size = own["world_size"].integer()) trace_.world_size = *size;
    trace_.is_finished = own["finished"].is_true();
    if (!trace_.is_finished) {
      trace_.problems.push_back(origin + ": the step did not finish");
    }
    for (const Json& gap : own["gaps"].items()) {
      trace_.problems.push_back(fmt::format("{}: the recording has a gap: {}", origin, gap.text()));
    }
  }

  size_t position_of(const Record* record) const {
    return record == nullptr ? SIZE_MAX : static_cast<size_t>(record - trace_.records.data());
  }

  Record* find(std::string_view name) {
    const auto found = name.empty() ? by_name_.end() : by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  Trace trace_;
  bool needs_side_files_ = false;
  bool has_only_names_ = false;
  bool has_shared_stacks_ = false;
  bool marks_recomputation_ = false;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string_view, Record*> by_name_{&memory_};
};

void read_journal(const Journal& journal, const std::string& origin, TraceBuilder& builder) {
  std::string text;
  const Journal::Sink sink = [&](std::string_view piece) { text += piece; };
  journal.write_dump(sink, false);
  builder.read_dump(
      [&](const NodeVisitor& visit) {
        return parse_json_nodes(std::exchange(text, {}), origin, "data", visit);
      },
      origin);
  journal.write_construct(sink);
  parse_json_nodes(std::exchange(text, {}), origin, {},
                   [&](const JsonNode& stored) { builder.read_construct(stored); });
  journal.write_stacks(sink);
  parse_json_nodes(text, origin, {}, [&](const JsonNode& stored) { builder.read_stacks(stored); });
}

}  // namespace

Path Trace::tensor_path(const TensorInfo& tensor) const {
  if (const auto file = tensor_files.find(tensor.data_name); file != tensor_files.end())
    return file->second;
  if (tensor.data_name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    fail("{}: data_name \"{}\" is not a plain file name", folder.string(), tensor.data_name);
  }
  return folder / kTensorFolder / tensor.data_name;
}

Trace read_trace(const Location& location) {
  if (!location.kernel_folders.empty()) return graph_dump::read_kernel_trace(location);
  const Path folder = location.dump_file.parent_path();
  TraceBuilder builder(folder);
  const Path journal_path = folder / kJournalFile;
  const bool is_standard = location.dump_file.filename() == kDumpFile;
  if (is_standard && path_exists(journal_path)) {
    const Journal journal(journal_path);
    if (!journal.is_published()) {
      read_journal(journal, journal_path.string(), builder);
      return builder.finish();
    }
  }
  const bool is_debug =
      is_standard && !path_exists(location.dump_file) && path_exists(folder / kDebugFile);
  const Path file = is_debug ? folder / kDebugFile : location.dump_file;
  builder.read_dump([&](const NodeVisitor& visit) { return read_json_nodes(file, "data", visit); },
                    file.string());
  builder.read_side_file(folder / kConstructFile, &TraceBuilder::read_construct);
  builder.read_side_file(location.stack_file.empty() ? folder / kStackFile : location.stack_file,
                         &TraceBuilder::read_stacks);
  return builder.finish();
}

}  // namespace tensorprobe
