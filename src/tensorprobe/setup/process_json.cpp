#include "tensorprobe/setup/process_json.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe::setup {
namespace {

// Tensors are stored as in dump.json, by passing for the keyword arguments of a call.
constexpr const char* kCall = "Torch.snapshot.0.forward";
constexpr const char* kKeywords = "input_kwargs";

Json encode(const std::vector<Held>& all) {
  Record record{.name = kCall};
  for (const Held& held : all) {
    record.kwargs.push_back(
        {held.name, held.tensor ? Value{held.tensor} : Value{Json(held.text.value_or(""))}});
  }
  std::string text;
  append_record(text, record);
  return parse_json(text, kCall)[kKeywords];
}

std::vector<Held> decode_held(const Json& stored) {
  if (stored.object() == nullptr) fail("a step's tensors are not an object");
  std::vector<Held> all;
  for (const auto& [name, value] :
       RecordDecoder().decode(kCall, Json::Object{{kKeywords, stored}}).kwargs) {
    const auto* tensor = std::get_if<Value::Tensor>(&value.content);
    const Json* text = std::get_if<Json>(&value.content);
    if (tensor == nullptr && (text == nullptr || text->string() == nullptr))
      fail("{} is neither a tensor nor text", name);
    all.push_back(tensor != nullptr ? Held{name, *tensor} : Held{name, nullptr, text->text()});
  }
  return all;
}

Json encode(const Entry& entry) {
  Json::Object members{{"name", entry.name}, {"value", entry.value}};
  if (!entry.source.empty()) members.emplace_back("source", entry.source);
  return members;
}

Json encode(const RandomCalls& calls) {
  return Json::Object{{"function", calls.function},
                      {"detail", calls.detail},
                      {"count", calls.count},
                      {"in_forward", calls.is_in_forward},
                      {"frame", frame_text(calls.source)}};
}

template <typename Items>
Json encode_all(const Items& items) {
  Json::Array stored;
  for (const auto& item : items) stored.push_back(encode(item));
  return stored;
}

const std::string& text_at(const Json& stored, std::string_view key) {
  if (stored[key].string() == nullptr) fail("an entry has no {}", key);
  return stored[key].text();
}

int64_t count_at(const Json& stored, std::string_view key) {
  const int64_t* count = stored[key].integer();
  if (count == nullptr || *count < 0 || *count > INT32_MAX) fail("{} is not a count", key);
  return *count;
}

void decode_item(Item item, const Json::Array& stored, Process& process) {
  if (item == Item::kRandomCalls) {
    process.random_calls.emplace();
    for (const Json& calls : stored) {
      process.random_calls->push_back({text_at(calls, "function"), calls["detail"].text(),
                                       parse_frame(calls["frame"].text()), count_at(calls, "count"),
                                       calls["in_forward"].is_true()});
    }
  } else if (holds_tensors(item)) {
    Steps& steps = process.tensors[item];
    for (const Json& step : stored) steps.emplace(std::ssize(steps), decode_held(step));
  } else {
    Entries& entries = process.settings[item];
    for (const Json& entry : stored)
      entries.push_back({text_at(entry, "name"), text_at(entry, "value"), entry["source"].text()});
  }
}

}  // namespace

Json encode_process(const Process& process) {
  Json::Object members{{"batch_limit", process.batch_limit},
                       {"problems", Json::Array(process.problems.begin(), process.problems.end())}};
  for (const auto& [item, entries] : process.settings)
    members.emplace_back(names_of(item).key, encode_all(entries));
  if (process.random_calls)
    members.emplace_back(names_of(Item::kRandomCalls).key, encode_all(*process.random_calls));
  for (const auto& [item, steps] : process.tensors) {
    Json::Array stored;
    for (const auto& [step, held] : steps) stored.push_back(encode(held));
    members.emplace_back(names_of(item).key, std::move(stored));
  }
  return members;
}

Process decode_process(const Json& stored) {
  Process process{.batch_limit = count_at(stored, "batch_limit")};
  for (const Json& problem : stored["problems"].items()) process.problems.push_back(problem.text());
  for (const ItemNames& names : kItems) {
    const Json& item = stored[names.key];
    if (item.is_null()) continue;
    if (item.array() == nullptr) fail("{} is not a list", names.key);
    decode_item(names.item, item.items(), process);
  }
  return process;
}

}  // namespace tensorprobe::setup
