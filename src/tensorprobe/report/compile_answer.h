#pragma once

// What the check of torch.compile has found: in the terminal, as msprobe's table, and as a summary.

#include <string>

#include "tensorprobe/check/compile_result.h"

namespace tensorprobe {

std::string terminal_answer(const CompileResult& result);
std::string table_of(const CompileResult& result);
Json summary_of(const CompileResult& result);

}  // namespace tensorprobe
