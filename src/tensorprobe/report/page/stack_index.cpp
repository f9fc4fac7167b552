#include "tensorprobe/report/page/stack_index.h"

#include "tensorprobe/recording/source_line.h"

namespace tensorprobe::page {
namespace {

template <typename Numbers>
auto keys_by_number(const Numbers& numbers) {
  std::vector<const typename Numbers::key_type*> keys(numbers.size());
  for (const auto& [key, number] : numbers) keys[number] = &key;
  return keys;
}

}  // namespace

std::vector<size_t> StackIndex::add(const Trace& trace) {
  std::vector<size_t> numbers;
  numbers.reserve(trace.stacks.size());
  std::vector<size_t> stack;
  for (const Frames& frames : trace.stacks) {
    stack.clear();
    for (const std::string& frame : frames)
      stack.push_back(frames_.try_emplace(frame, frames_.size()).first->second);
    numbers.push_back(1 + stacks_.try_emplace(stack, stacks_.size()).first->second);
  }
  return numbers;
}

void StackIndex::pack(Packer& out) const {
  out.count(frames_.size());
  for (const std::string* frame : keys_by_number(frames_)) {
    const SourceLine source = parse_frame(*frame);
    out.word(source.file);
    out.count(static_cast<uint32_t>(source.line));
    out.word(source.function);
    out.text(source.file.empty() ? *frame : source.code);
    out.count(is_framework(*frame) ? 1 : 0);
  }
  out.count(stacks_.size());
  for (const std::vector<size_t>* stack : keys_by_number(stacks_)) {
    out.count(stack->size());
    for (const size_t frame : *stack) out.count(frame);
  }
}

}  // namespace tensorprobe::page
