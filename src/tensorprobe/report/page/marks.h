#pragma once

// What colours a row, and where it stands in the plot.

#include <limits>

#include "tensorprobe/report/page/rows.h"

namespace tensorprobe::page {

// Least grave first. web/data/vocabulary.js has the same lists.
enum class Status : uint8_t { kPass, kIgnored, kUnchecked, kUnmatched, kDiffers, kCause };
inline constexpr size_t kStatusCount = 6;

enum class NanLevel : uint8_t {
  kNo,
  kSurge,     // All is finite, but the norm grows a hundredfold.
  kMask,      // Its results hold -Inf and nothing worse, as a mask does.
  kAbsorbed,  // NaN or Inf goes in, and none comes out.
  kPassed,
  kBorn,
};

inline constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

struct Mark {
  // Never kCause: which differences are findings is known only when all steps have been judged.
  Status status = Status::kPass;
  NanLevel nan = NanLevel::kNo;

  // Of the row's most telling tensor. In a comparison they are its relative error, and the most
  // that noise explains. Else they are its largest magnitude, and the most that its dtype holds.
  double value = kUnknown;
  double limit = kUnknown;
};

Status status_of(Outcome outcome);
Mark mark_of(const Rows& rows, size_t row);

// The error that a cell's limit applies to. For an update, it is that of the parameter's change.
double judged_error(const StepPair& pair, Port port);

}  // namespace tensorprobe::page
