#include "tensorprobe/nan/nan_json.h"

#include "tensorprobe/compare/finding_json.h"

namespace tensorprobe {

auto wire_fields(Wired<Caption> auto& caption) {
  return std::tie(caption.name, caption.op, caption.module, caption.source, caption.forward);
}

auto wire_fields(Wired<Site> auto& site) {
  return std::tie(site.caption, site.phase, site.step, site.rank, site.order, site.folder);
}

auto wire_fields(Wired<NonFinite> auto& values) {
  return std::tie(values.has_nan, values.has_inf, values.is_only_negative, values.nan_count,
                  values.inf_count, values.size);
}

auto wire_fields(Wired<Taint> auto& taint) {
  return std::tie(taint.site, taint.values, taint.maker, taint.family, taint.sources,
                  taint.handling, taint.story, taint.masking, taint.is_scaled_overflow,
                  taint.itself, taint.saved);
}

auto wire_fields(Wired<Symptom> auto& symptom) { return std::tie(symptom.taint, symptom.harm); }

auto wire_fields(Wired<Channel> auto& channel) {
  return std::tie(channel.pattern, channel.group, channel.sender, channel.receiver, channel.tag);
}

auto wire_fields(Wired<Passage> auto& key) { return std::tie(key.channel, key.sequence); }

auto wire_fields(Wired<Parcel> auto& parcel) {
  return std::tie(parcel.taint, parcel.fingerprint, parcel.key, parcel.label,
                  parcel.is_unexplained);
}

auto wire_fields(Wired<LastingTaint> auto& taint) {
  return std::tie(taint.fingerprint, taint.place, taint.outline);
}

auto wire_fields(Wired<Carryover> auto& left) {
  return std::tie(left.taints, left.tainted_buffers);
}

auto wire_fields(Wired<TracedStep> auto& step) {
  return std::tie(step.symptoms, step.outgoing, step.incoming, step.taints, step.carryover);
}

auto wire_fields(Wired<Gist> auto& gist) {
  return std::tie(gist.size, gist.is_read, gist.is_linear, gist.is_finite, gist.has_nan,
                  gist.highest, gist.lowest, gist.norm, gist.rounding, gist.sketch_error,
                  gist.fingerprint, gist.checksum, gist.sketch);
}

auto wire_fields(Wired<Contribution> auto& part) {
  return std::tie(part.site, part.key, part.root, part.is_complete, part.is_trailing,
                  part.reduction, part.sent, part.received);
}

auto wire_fields(Wired<Extract> auto& one) {
  return std::tie(one.unreadable, one.is_read, one.folder, one.shortage, one.world_size,
                  one.records, one.tensors, one.unread_tensors, one.has_gradients, one.shows_calls,
                  one.channels, one.passages, one.traced, one.contributions);
}

auto wire_fields(Wired<Birth> auto& birth) {
  return std::tie(birth.finding, birth.harm, birth.way, birth.also_ranks);
}

auto wire_fields(Wired<NanCoverage> auto& seen) {
  return std::tie(seen.records, seen.unreadable, seen.tensors, seen.unread_tensors,
                  seen.collectives, seen.unchecked_collectives, seen.steps, seen.ranks);
}

auto wire_fields(Wired<NanSearch> auto& search) {
  return std::tie(search.verdict, search.coverage, search.births, search.wrong_deliveries,
                  search.problems, search.notes, search.first_step, search.shows_calls);
}

std::string packed(const Carryover& carryover) { return deflated(to_wire(carryover)); }
std::string packed(const Extract& extract) { return deflated(to_wire(extract)); }
std::string packed(const NanSearch& search) { return deflated(to_wire(search)); }

Carryover unpacked_carryover(std::string_view bytes) {
  return from_wire<Carryover>(inflated(bytes));
}
Extract unpacked_extract(std::string_view bytes) { return from_wire<Extract>(inflated(bytes)); }
NanSearch unpacked_search(std::string_view bytes) { return from_wire<NanSearch>(inflated(bytes)); }

}  // namespace tensorprobe
