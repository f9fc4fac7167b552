#include "tensorprobe/recording/journal.h"

#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

constexpr size_t kBytesInMemory = size_t{1} << 22;

// Removes the text up to the separator, and returns it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

// One member to a line, so that the files can be searched with grep.
void write_member(const Journal::Sink& sink, size_t index, std::string_view quoted_key) {
  sink(index == 0 ? "\n" : ",\n");
  sink(quoted_key);
  sink(":");
}

}  // namespace

template <typename Visit>
void Journal::for_each_line(Visit visit) const {
  std::string_view text = file_.bytes();
  text = text.substr(0, text.rfind('\n') + 1);
  for (size_t unread = text.size(); !text.empty();) {
    std::string_view line = take_until(text, '\n');
    const std::string_view tag = take_until(line, '\t');
    visit(tag, line);
    if (unread - text.size() > kBytesInMemory) {
      file_.release_memory();
      unread = text.size();
    }
  }
}

template <typename Visit>
void Journal::for_each_entry(Visit visit) const {
  for_each_line([&](std::string_view tag, std::string_view line) {
    if (tag != "record" && tag != "draft") return;
    const auto field = [&] { return take_until(line, '\t'); };
    const Entry entry{field(), field(), field(), line};
    if (tag == "draft") {
      const auto last = last_drafts_.find(entry.name);
      if (last == last_drafts_.end() || last->second != entry.name.data()) return;
    }
    visit(entry);
  });
}

Journal::Journal(const Path& path) : file_(path) {
  size_t number = 0;
  for_each_line([&](std::string_view tag, std::string_view line) {
    ++number;
    published_ = tag == "published";
    if (tag == "record") {
      if (!last_drafts_.empty()) last_drafts_.erase(take_until(line, '\t'));
    } else if (tag == "draft") {
      const std::string_view name = take_until(line, '\t');
      last_drafts_[name] = name.data();
    } else if (tag == "stack") {
      const std::string_view id = take_until(line, '\t');
      stacks_[id] = line;
    } else if (tag == "header") {
      header_ = parse_json(line, path.string());
    } else if (tag == "gap") {
      gaps_.push_back(parse_json(line, path.string())["message"]);
    } else if (tag == "caught") {
      caught_.push_back(parse_json(line, path.string()));
    } else if (!published_) {
      fail("{}: line {} is damaged", path.string(), number);
    }
  });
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
  if (!caught_.empty()) own.emplace_back("caught", caught_);
  top.emplace_back(kOwnKey, std::move(own));
  std::string opening = compact_json(top);
  opening.back() = ',';
  sink(opening + "\n\"data\":{");
  size_t count = 0;
  for_each_entry([&](const Entry& entry) {
    if (entry.record.empty()) return;  // The structure task keeps only the name.
    write_member(sink, count++, entry.name);
    sink(entry.record);
  });
  sink("\n}}\n");
}

void Journal::write_stacks(const Sink& sink) const {
  std::map<int64_t, std::pair<std::string_view, std::string>> groups;  // Frames, and names.
  size_t count = 0;
  size_t held = 0;
  // In a very long step a stack gets several entries.
  const auto write_groups = [&] {
    for (const auto& [id, group] : std::exchange(groups, {})) {
      write_member(sink, count, fmt::format("\"{}\"", count));
      for (const std::string_view piece :
           std::initializer_list<std::string_view>{"[[", group.second, "],", group.first, "]"}) {
        sink(piece);
      }
      ++count;
    }
    held = 0;
  };
  sink("{");
  for_each_entry([&](const Entry& entry) {
    const auto stack = stacks_.find(entry.stack);
    if (stack == stacks_.end()) return;
    auto& [frames, names] = groups[parse_index(entry.stack).value_or(0)];
    frames = stack->second;
    names.append(names.empty() ? "" : ",").append(entry.name);
    held += entry.name.size();
    if (held > kBytesInMemory) write_groups();
  });
  write_groups();
  sink("\n}\n");
}

void Journal::write_construct(const Sink& sink) const {
  sink("{");
  size_t count = 0;
  if (header_["level"].text() != "L1") {
    for_each_entry([&](const Entry& entry) {
      write_member(sink, count++, entry.name);
      sink(entry.parent);
    });
  }
  sink("\n}\n");
}

}  // namespace tensorprobe
