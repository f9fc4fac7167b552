#include "tensorprobe/recording/journal_writer.h"

#include <fmt/core.h>

#include "tensorprobe/recording/journal.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {

JournalWriter::JournalWriter(const Path& folder, const Json& header)
    : file_(folder / kJournalFile),
      keeps_names_only_(header["task"].text() == "structure"),
      line_("header\t" + compact_json(header)) {
  write_line();
  file_.flush();
}

void JournalWriter::add_record(const Record& record, std::string_view frames, Finality finality) {
  if (record.stack >= 0 && written_stacks_.insert(record.stack).second) {
    line_.assign("stack\t").append(std::to_string(record.stack)).append("\t").append(frames);
    write_line();
  }
  line_ = finality == Finality::kFinal ? "record\t" : "draft\t";
  append_json_string(line_, record.name);
  line_ += '\t';
  if (record.parent.empty()) {
    line_ += "null";
  } else {
    append_json_string(line_, record.parent);
  }
  line_.append("\t").append(std::to_string(record.stack)).append("\t");
  if (!keeps_names_only_) append_record(line_, record);
  write_line();
}

void JournalWriter::add_gap(std::string_view message) {
  line_ = "gap\t" + compact_json(Json::Object{{"message", message}});
  write_line();
  file_.flush();
}

void JournalWriter::write_line() {
  file_.write(line_ += '\n');
  // This line makes the JSON files stale, so it must not be lost.
  if (std::exchange(published_, false)) file_.flush();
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
