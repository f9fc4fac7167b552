#include "tensorprobe/compare/testimony_json.h"

#include "tensorprobe/compare/finding_json.h"

namespace tensorprobe {

auto wire_fields(Wired<Post> auto& post) {
  return std::tie(post.distance, post.level, post.roughness, post.cause, post.is_flipped,
                  post.differs);
}

auto wire_fields(Wired<Receipt> auto& receipt) {
  return std::tie(receipt.assumed, receipt.cause, receipt.was_tainted, receipt.differs,
                  receipt.unexplained, receipt.may_be_foreign_noise);
}

auto wire_fields(Wired<Stop> auto& stop) {
  return std::tie(stop.channel, stop.sequence, stop.senders, stop.content, stop.is_trailing,
                  stop.claims, stop.findings, stop.post, stop.receipt);
}

auto wire_fields(Wired<Claim> auto& claim) {
  auto& reach = claim.consequences;
  return std::tie(claim.finding, claim.standing, claim.is_weighed, claim.is_used, claim.merged,
                  reach.records, reach.last_step, reach.ranks, reach.modules);
}

auto wire_fields(Wired<Remark> auto& remark) {
  return std::tie(remark.topic, remark.text, remark.is_problem);
}

auto wire_fields(Wired<Count> auto& count) {
  auto& coverage = count.coverage;
  return std::tie(coverage.compared, coverage.target_only, coverage.golden_only,
                  coverage.unreadable, coverage.by_method, coverage.unchecked, count.forward.all,
                  count.forward.unchecked, count.backward.all, count.backward.unchecked,
                  count.unproved, count.ignored, count.is_identical, count.patterns, count.remarks);
}

auto wire_fields(Wired<History> auto& history) { return History::fields(history); }

auto wire_fields(Wired<Criteria::OwnError> auto& tolerance) {
  return std::tie(tolerance.pattern, tolerance.error);
}

auto wire_fields(Wired<ParallelSizes> auto& sizes) {
  return std::tie(sizes.ranks, sizes.tensor, sizes.pipeline, sizes.virtual_stages, sizes.order);
}

auto wire_fields(Wired<ApiMapping> auto& api) {
  return std::tie(api.golden, api.inputs, api.outputs, api.parameters, api.parameter_gradients);
}

namespace {

auto fields_of(Wired<Testimony> auto& told) {
  return std::tie(told.step, told.rank, told.was_read, told.was_briefed, told.was_recalled,
                  told.level, told.world_size, told.records, told.findings, told.stops, told.claims,
                  told.count, told.caveats);
}

auto fields_of(Wired<Past> auto& past) { return std::tie(past.history, past.good, past.key); }

}  // namespace

Json to_wire_json(const Testimony& testimony) { return wire::encode(fields_of(testimony)); }

void from_wire_json(const Json& json, Testimony& testimony) {
  auto fields = fields_of(testimony);
  wire::decode(json, fields);
}

Json to_wire_json(const Past& past) { return wire::encode(fields_of(past)); }

void from_wire_json(const Json& json, Past& past) {
  auto fields = fields_of(past);
  wire::decode(json, fields);
}

std::string rules_of(const Criteria& criteria) {
  const Mappings& mappings = criteria.mappings;
  const bool has_good_run = !criteria.noise_run.empty();
  return to_wire(std::tie(criteria.is_exact, criteria.ignored, criteria.tolerances, has_good_run,
                          mappings.rows, mappings.cells, mappings.apis, mappings.layers,
                          criteria.layouts));
}

}  // namespace tensorprobe
