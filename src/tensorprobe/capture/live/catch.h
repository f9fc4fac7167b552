#pragma once

#include <string>
#include <vector>

#include "tensorprobe/capture/call.h"

namespace tensorprobe {

// A call that a live check has found at fault.
struct Catch {
  Catch(const Call& call, std::string_view kind_of_fault, std::string what_it_did)
      : name(call.record.name),
        stack(call.record.is_gradient ? call.forward_stack : call.record.stack),
        kind(kind_of_fault),
        message(std::move(what_it_did)) {}

  std::string name;
  int stack;
  std::string_view kind;  // docs/format.md lists them.
  std::string message;    // It follows the name in a sentence.
};

}  // namespace tensorprobe
