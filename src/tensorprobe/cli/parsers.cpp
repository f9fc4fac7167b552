#include "tensorprobe/cli/parsers.h"

#include "tensorprobe/base/error.h"

namespace tensorprobe {

CLI::Option* add_path(CLI::App& command, const std::string& names, Path& path,
                      const std::string& help) {
  // The parser would cut a Path at its first space.
  return command
      .add_option_function<std::string>(
          names, [&](const std::string& text) { path = text; }, help)
      ->type_name("PATH");
}

void add_report_size(CLI::App& command, double& megabytes) {
  const auto set = [&](double value) {
    if (!(value >= 0 && value <= 1e6))
      fail("--report-size must be from 0 to 1000000 megabytes, not {}", value);
    megabytes = value;
  };
  command
      .add_option_function<double>("--report-size,--report_size", set,
                                   "The most that report.html may take; 0 writes none")
      ->type_name("MB")
      ->default_str(fmt::format("{}", megabytes));
}

void add_output(CLI::App& command, Path& output) {
  add_path(command, "-o,--output_path,--out_path", output, "Where to write the results")
      ->type_name("DIR")
      ->default_str(output);
}

}  // namespace tensorprobe
