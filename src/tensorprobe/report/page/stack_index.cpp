#include "tensorprobe/report/page/stack_index.h"

#include "tensorprobe/base/hash.h"
#include "tensorprobe/recording/source_line.h"

namespace tensorprobe::page {
namespace {

uint64_t hash_of(const Frames& frames) {
  uint64_t hash = 0;
  for (const std::string& frame : frames) hash = mixed(hash, std::hash<std::string>()(frame));
  return hash;
}

void pack_frame(const std::string& frame, Packer& out) {
  const SourceLine source = parse_frame(frame);
  out.word(source.file);
  out.count(static_cast<uint32_t>(source.line));
  out.word(source.function);
  out.text(source.file.empty() ? frame : source.code);
  out.count(is_framework(frame) ? 1 : 0);
}

}  // namespace

size_t StackIndex::add(const Trace& target, const Trace* golden) {
  std::vector<const Frames*> stacks;
  for (const Trace* trace : {&target, golden}) {
    if (trace == nullptr) continue;
    for (const Frames& frames : trace->stacks) stacks.push_back(&frames);
  }
  Hashes hashes;
  hashes.reserve(stacks.size());
  for (const Frames* frames : stacks) hashes.push_back(hash_of(*frames));

  const std::scoped_lock lock(mutex_);
  for (size_t at = 0; at < stacks.size(); ++at) {
    const auto [stack, is_new] = stacks_.try_emplace(hashes[at]);
    if (!is_new) continue;
    for (const std::string& frame : *stacks[at]) stack->second.push_back(frames_.number(frame));
  }
  return lists_.number(hashes);
}

void StackIndex::pack(std::span<const size_t> lists, Packer& out) const {
  // All is numbered anew, in the order of the parts.
  Numbering<size_t> used_lists;
  out.count(lists.size());
  for (const size_t list : lists) out.count(used_lists.number(list));

  Numbering<uint64_t> used_stacks;
  out.count(used_lists.keys().size());
  for (const size_t* list : used_lists.keys()) {
    const Hashes& hashes = *lists_.keys()[*list];
    out.count(hashes.size());
    // Most stacks follow the one before.
    size_t last = 0;
    for (const uint64_t hash : hashes) {
      const size_t stack = used_stacks.number(hash);
      out.link(stack, std::exchange(last, stack));
    }
  }

  Numbering<size_t> used_frames;
  out.count(used_stacks.keys().size());
  for (const uint64_t* hash : used_stacks.keys()) {
    out.count(stacks_.at(*hash).size());
    for (const size_t frame : stacks_.at(*hash)) out.count(used_frames.number(frame));
  }
  out.count(used_frames.keys().size());
  for (const size_t* frame : used_frames.keys()) pack_frame(*frames_.keys()[*frame], out);
}

}  // namespace tensorprobe::page
