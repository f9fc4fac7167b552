#pragma once

// Puts into words what the judge has found.

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/compare/precision.h"
#include "tensorprobe/compare/step_pair.h"
#include "tensorprobe/compare/update_check.h"

namespace tensorprobe {

// `graph` is the one of the pair that has the record.
Finding finding_at(const StepPair& pair, const Graph& graph, size_t index, FindingKind kind,
                   std::string message);

// A result is too far off for the inputs that it was made from.
Finding explain_result(const StepPair& pair, const Precision& precision, Port result);

// A call is given another setting, whose effect does not show.
Finding explain_setting(const StepPair& pair, Port result);

// The results that a tensor comes from in each run, where they are known.
struct Origins {
  Port target;
  Port golden;
};

// A tensor is too far off when it turns up, and no pair of calls made it.
Finding explain_arrival(const StepPair& pair, const Precision& precision, Port tensor,
                        Origins origins);

Finding explain_update(const StepPair& pair, size_t node, const UpdateCheck& check);

}  // namespace tensorprobe
