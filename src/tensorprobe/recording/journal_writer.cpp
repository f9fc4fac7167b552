#include "tensorprobe/recording/journal_writer.h"

#include <unistd.h>

#include "tensorprobe/recording/journal.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {
namespace {

constexpr size_t kBatch = 16;
constexpr std::chrono::milliseconds kInterval(100);

}  // namespace

void JournalWriter::Deleter::operator()(JournalWriter* writer) const {
  if (writer->process_ == getpid()) delete writer;
}

JournalWriter::JournalWriter(const Path& folder, const Json& header)
    : process_(getpid()),
      keeps_names_only_(header["task"].text() == "structure"),
      file_(folder / kJournalFile),
      ticker_(kInterval, [this] {
        const std::scoped_lock lock(mutex_);
        try {
          write_held();
          file_.flush();
        } catch (const std::exception&) {
          return;  // The job's thread will meet the same error, and can report it.
        }
      }) {
  const std::scoped_lock lock(mutex_);
  file_.write("header\t" + compact_json(header) + "\n");
  file_.flush();
}

void JournalWriter::add_record(std::shared_ptr<Record> record, std::string_view frames,
                               Finality finality) {
  const std::scoped_lock lock(mutex_);
  held_.push_back(
      {finality == Finality::kFinal ? std::move(record) : std::make_shared<Record>(*record), frames,
       finality});
  // The first line after a publication makes the JSON files stale, so it must not be lost.
  const bool is_urgent = std::exchange(published_, false);
  if (is_urgent || held_.size() >= kBatch) write_held();
  if (is_urgent) file_.flush();
}

void JournalWriter::write_held() {
  for (; !held_.empty(); held_.pop_front()) {
    write_record(held_.front());
    held_.front().record->drop_values();
  }
}

void JournalWriter::write_record(const Held& held) {
  const Record& record = *held.record;
  const std::string stack = std::to_string(record.stack);
  if (record.stack >= 0 && !written_stacks_.contains(record.stack)) {
    file_.write(
        line_.assign("stack\t").append(stack).append("\t").append(held.frames).append("\n"));
    written_stacks_.insert(record.stack);
  }
  line_ = held.finality == Finality::kFinal ? "record\t" : "draft\t";
  append_json_string(line_, record.name);
  line_ += '\t';
  if (record.parent.empty()) {
    line_ += "null";
  } else {
    append_json_string(line_, record.parent);
  }
  line_.append("\t").append(stack).append("\t");
  if (!keeps_names_only_) append_record(line_, record);
  file_.write(line_ += '\n');
}

void JournalWriter::add_gap(std::string_view message) {
  add_note("gap\t", Json::Object{{"message", message}});
}

void JournalWriter::add_catch(const Json& entry) { add_note("caught\t", entry); }

void JournalWriter::add_note(const char* tag, const Json& note) {
  {
    const std::scoped_lock lock(mutex_);
    published_ = false;
    file_.write(tag + compact_json(note) + "\n");
    file_.flush();
  }
  flush();
}

void JournalWriter::flush() {
  const std::scoped_lock lock(mutex_);
  write_held();
  file_.flush();
}

uint64_t JournalWriter::size() {
  const std::scoped_lock lock(mutex_);
  try {
    write_held();
  } catch (const std::exception&) {
    return file_.size();  // The next write reports it.
  }
  return file_.size();
}

void JournalWriter::publish(bool finished) {
  if (published_) return;
  const std::scoped_lock lock(mutex_);
  write_held();
  file_.flush();
  const Journal journal(file_.path());
  const auto write = [&](std::string_view name, auto fill) {
    AtomicFile file(file_.path().parent_path() / name);
    fill([&](std::string_view text) { file.write(text); });
    file.commit();
  };
  if (has_side_files(journal.header())) {
    write(kStackFile, [&](const Journal::Sink& sink) { journal.write_stacks(sink); });
    write(kConstructFile, [&](const Journal::Sink& sink) { journal.write_construct(sink); });
  }
  write(journal.header()["level"].text() == "debug" ? kDebugFile : kDumpFile,
        [&](const Journal::Sink& sink) { journal.write_dump(sink, finished); });
  file_.write("published\n");
  file_.flush();
  published_ = true;
}

void JournalWriter::retire(bool finished) {
  publish(finished);
  std::error_code ignored;  // A published journal that stays behind does no harm.
  std::filesystem::remove(file_.path(), ignored);
}

}  // namespace tensorprobe
