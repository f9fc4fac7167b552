#include "tensorprobe/compare/finding_json.h"

#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {
namespace {

auto fields_of(Wired<Finding> auto& finding) {
  auto& [records, last_step, reached_ranks, reached_modules] = finding.consequences;
  auto& [places, ranks, modules] = finding.repeats;
  return std::tie(finding.kind, finding.name, finding.op, finding.module, finding.phase,
                  finding.step, finding.rank, finding.source, finding.message, finding.error_in,
                  finding.error_out, finding.allowed, finding.position, finding.golden_name,
                  finding.place, finding.exhibits, records, last_step, reached_ranks,
                  reached_modules, places, ranks, modules, finding.causes);
}

}  // namespace

Json to_wire_json(const TensorInfo& tensor) {
  Record record;
  record.outputs.emplace_back().content = std::make_shared<const TensorInfo>(tensor);
  std::string text;
  append_record(text, record);
  return Json::Object{{"output", parse_json(text, "a tensor's description")["output"]}};
}

void from_wire_json(const Json& json, TensorInfo& tensor) {
  const Record record = RecordDecoder().decode("Torch.clone.0.forward", json);
  tensor = *wire::expect(std::get_if<Value::Tensor>(&record.outputs.at(0).content));
}

Json to_wire_json(const Finding& finding) { return wire::encode(fields_of(finding)); }

void from_wire_json(const Json& json, Finding& finding) {
  auto fields = fields_of(finding);
  wire::decode(json, fields);
}

}  // namespace tensorprobe
