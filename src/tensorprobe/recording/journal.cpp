#include "tensorprobe/recording/journal.h"

#include <unordered_map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {
namespace {

constexpr auto kFlushInterval = std::chrono::milliseconds(200);

// Removes the text up to the separator, and returns it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

// One member to a line, so that the files can be searched with grep.
void write_member(const Journal::Sink& sink, bool is_first, std::string_view quoted_key) {
  sink(is_first ? "\n" : ",\n");
  sink(quoted_key);
  sink(":");
}

}  // namespace

JournalWriter::JournalWriter(const Path& folder, const Json& header)
    : file_(folder / kJournalFile), line_("header\t" + compact_json(header)) {
  write_line();
}

void JournalWriter::add_record(const Record& record, std::string_view frames) {
  if (record.stack >= 0 && written_stacks_.insert(record.stack).second) {
    file_.write(fmt::format("stack\t{}\t{}\n", record.stack, frames));
  }
  line_ = "record\t";
  append_json_string(line_, record.name);
  line_ += '\t';
  append_json(line_, record.parent.empty() ? Json() : Json(record.parent));
  line_ += '\t' + std::to_string(record.stack) + '\t';
  append_record(line_, record);
  write_line();
}

void JournalWriter::add_gap(std::string_view message) {
  line_ = "gap\t" + compact_json(Json::Object{{"message", message}});
  write_line();
}

void JournalWriter::write_line() {
  published_ = false;
  file_.write(line_ += '\n');
  const auto now = std::chrono::steady_clock::now();
  if (now - flushed_at_ < kFlushInterval) return;
  file_.flush();
  flushed_at_ = now;
}

void JournalWriter::publish(bool finished) {
  if (published_) return;
  file_.flush();
  const Journal journal(file_.path());
  const auto write = [&](std::string_view name, auto fill) {
    AtomicFile file(file_.path().parent_path() / name);
    fill([&](std::string_view text) { file.write(text); });
    file.commit();
  };
  write(kStackFile, [&](const Journal::Sink& sink) { journal.write_stacks(sink); });
  write(kConstructFile, [&](const Journal::Sink& sink) { journal.write_construct(sink); });
  write(kDumpFile, [&](const Journal::Sink& sink) { journal.write_dump(sink, finished); });
  file_.write("published\n");
  file_.flush();
  flushed_at_ = {};  // The next line must reach the disk at once: it makes the files stale.
  published_ = true;
}

void JournalWriter::retire(bool finished) {
  publish(finished);
  std::error_code ignored;  // A published journal that stays behind does no harm.
  std::filesystem::remove(file_.path(), ignored);
}

Journal::Journal(const Path& path) : file_(path) {
  std::string_view text = file_.bytes();
  text = text.substr(0, text.rfind('\n') + 1);
  for (size_t number = 1; !text.empty(); ++number) {
    std::string_view line = take_until(text, '\n');
    const auto field = [&] { return take_until(line, '\t'); };
    const std::string_view tag = field();
    published_ = tag == "published";
    if (tag == "record") {
      entries_.push_back({field(), field(), field(), field()});
    } else if (tag == "stack") {
      const std::string_view id = field();
      stacks_.emplace_back(id, field());
    } else if (tag == "header") {
      header_ = parse_json(line, path.string());
    } else if (tag == "gap") {
      gaps_.push_back(parse_json(line, path.string())["message"]);
    } else if (!published_) {
      fail("{}: line {} is damaged", path.string(), number);
    }
  }
  if (header_.is_null()) fail("{}: the run ended before anything was written", path.string());
}

void Journal::write_dump(const Sink& sink, bool finished) const {
  Json::Object top;
  for (const auto& [key, value] : header_.members()) {
    if (key != kOwnKey) top.emplace_back(key, value);
  }
  Json::Object own = header_[kOwnKey].members();
  own.emplace_back("finished", finished);
  own.emplace_back("gaps", gaps_);
  top.emplace_back(kOwnKey, std::move(own));
  std::string opening = compact_json(top);
  opening.back() = ',';
  sink(opening + "\n\"data\":{");
  for (const Entry& entry : entries_) {
    write_member(sink, &entry == entries_.data(), entry.name);
    sink(entry.record);
  }
  sink("\n}}\n");
}

void Journal::write_stacks(const Sink& sink) const {
  std::unordered_map<std::string_view, std::string> names;
  for (const Entry& entry : entries_) {
    std::string& list = names[entry.stack];
    list.append(list.empty() ? "" : ",").append(entry.name);
  }
  sink("{");
  for (size_t index = 0; index < stacks_.size(); ++index) {
    write_member(sink, index == 0, fmt::format("\"{}\"", index));
    sink(fmt::format("[[{}],{}]", names[stacks_[index].first], stacks_[index].second));
  }
  sink("\n}\n");
}

void Journal::write_construct(const Sink& sink) const {
  sink("{");
  if (header_["level"].text() != "L1") {
    for (const Entry& entry : entries_) {
      write_member(sink, &entry == entries_.data(), entry.name);
      sink(entry.parent);
    }
  }
  sink("\n}\n");
}

}  // namespace tensorprobe
