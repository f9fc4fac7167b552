#pragma once

// msprobe's two tables of a pre-check. They grow call by call, so that a killed check can go on.

#include <map>
#include <tuple>

#include "tensorprobe/check/checked_call.h"
#include "tensorprobe/table/csv.h"
#include "tensorprobe/tensor/dtype.h"

namespace tensorprobe {

inline constexpr std::string_view kResultPrefix = "accuracy_checking_result_";
inline constexpr std::string_view kDetailsPrefix = "accuracy_checking_details_";

// The newest result table in the folder. Throws if there is none.
Path newest_result_table(const Path& folder);
// A name for a new one.
Path new_result_table(const Path& folder);

// The columns of a details table, and the row of one output.
struct DetailsForm {
  std::vector<std::string_view> columns;
  void (*write)(CsvRows& row, const OutputOutcome& output);  // What lies between Shape and Status.
  bool is_mindspores = false;  // msprobe spells dtypes and one title differently for it.
};
const DetailsForm& pre_check_form();
const DetailsForm& mindspore_form();
const DetailsForm& dispatch_form();

class CheckTables {
 public:
  // If the result table exists, the whole rows of both are kept.
  CheckTables(const Path& result_table, const DetailsForm& form);

  // What an earlier check found of this call, as far as the table says.
  std::optional<CallOutcome> earlier(const CheckedCall& call) const;
  void add(const CheckedCall& call);

  std::vector<Path> paths() const { return {result_path_, details_path_}; }

 private:
  // Step, rank and name. msprobe's tables have only the name.
  using Key = std::tuple<std::string, std::string, std::string>;

  void take_over();

  const DetailsForm& form_;
  Path result_path_;
  Path details_path_;
  AtomicFile results_;
  AtomicFile details_;
  std::map<Key, std::vector<std::string>> earlier_;
};

}  // namespace tensorprobe
