#include "tensorprobe/capture/record_queue.h"

#include <algorithm>

namespace tensorprobe {
namespace {

std::vector<double> sketch_of_change(const Record& record) {
  if (record.args.empty() || record.outputs.empty()) return {};
  const auto* before = std::get_if<Value::Tensor>(&record.args.front().content);
  const auto* after = std::get_if<Value::Tensor>(&record.outputs.front().content);
  if (before == nullptr || after == nullptr || (*before)->sketch.empty()) return {};
  std::vector<double> change = (*after)->sketch;
  std::ranges::transform(change, (*before)->sketch, change.begin(), std::minus<>());
  return change;
}

}  // namespace

void RecordQueue::add(Mention mention) {
  if (events_.empty() && mention.reading->is_done) return handle(mention);
  events_.emplace_back(std::move(mention));
}

void RecordQueue::add(std::shared_ptr<Record> record, Finality finality, Call* checked) {
  if (events_.empty()) return handle(std::move(record), finality, checked);
  if (finality == Finality::kDraft) record = std::make_shared<Record>(*record);
  events_.emplace_back(Finished{std::move(record), finality, checked});
}

void RecordQueue::advance() {
  for (; !events_.empty(); events_.pop_front()) {
    if (auto* mention = std::get_if<Mention>(&events_.front())) {
      if (!mention->reading->is_done) return;
      handle(*mention);
    } else {
      auto& [record, finality, checked] = std::get<Finished>(events_.front());
      handle(record, finality, checked);
    }
  }
}

void RecordQueue::end_step() {
  for (auto& event : events_) {
    if (auto* mention = std::get_if<Mention>(&event)) mention->reading->is_done = true;
  }
  advance();
  producers_.clear();
}

void RecordQueue::handle(Mention& mention) {
  const Reading& reading = *mention.reading;
  TensorInfo& info = *mention.info;
  if (!reading.summary) {
    info.unread = "lost on its device";
    if (output_.is_open()) output_.add_gap("the values of some tensors never came from the device");
    return;
  }
  describe_values(*reading.summary, mention.dtype, config_.summary_mode, info);
  if (mention.expected && mention.expected->summary &&
      mention.expected->content != reading.content) {
    output_.report(mention.name +
                   " has changed since it was last seen, though no call wrote it and its version "
                   "counter stands still");
  }
  const auto content = Fingerprint::of(*reading.summary, reading.content, reading.placement);
  if (mention.looks_for_producer) info.producer = producers_.find(mention.place, content);
  if (mention.is_output && (!mention.yields_to_producer || info.producer.empty())) {
    producers_.add(mention.place, content, mention.name, mention.is_written);
  }
}

void RecordQueue::handle(std::shared_ptr<Record> record, Finality finality, Call* checked) {
  if (record->kind == RecordKind::kUpdate) record->update = sketch_of_change(*record);
  using enum LiveCheck::Fate;
  const LiveCheck::Fate fate = checked != nullptr ? check_.judge(*checked) : kWritten;
  if (fate == kDropped) return record->drop_values();
  output_.add_record(std::move(record), finality);
  if (fate == kKept) output_.write_records();  // The job may be about to die of it.
}

}  // namespace tensorprobe
