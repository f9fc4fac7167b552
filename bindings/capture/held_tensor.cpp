#include "held_tensor.h"

#include "../python_view.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

class HeldTensor : public HeldValues {
 public:
  HeldTensor(nb::handle queue, nb::handle tensor, std::vector<Cut> cuts)
      : queue_(queue), tensor_(nb::borrow(tensor)), cuts_(std::move(cuts)) {}

  void visit(const Visitor& take) const override {
    const nb::object fetched = queue_.attr("fetch")(tensor_, cuts_to_python(cuts_));
    if (!fetched.is_none()) take(to_view(nb::cast<RawView>(fetched[1])));
  }

 private:
  nb::handle queue_;
  nb::object tensor_;
  std::vector<Cut> cuts_;
};

}  // namespace

nb::list cuts_to_python(const std::vector<Cut>& cuts) {
  nb::list list;
  for (const Cut& cut : cuts) list.append(nb::make_tuple(cut.axis, cut.start, cut.length));
  return list;
}

HeldPtr borrowed_tensor(nb::handle queue, nb::handle tensor, const std::vector<Cut>& cuts) {
  return std::make_shared<HeldTensor>(queue, tensor, cuts);
}

HeldPtr copied_tensor(nb::handle queue, nb::handle tensor, const std::vector<Cut>& cuts) {
  const nb::object copy = queue.attr("copy")(tensor, cuts_to_python(cuts));
  return copy.is_none() ? nullptr : borrowed_tensor(queue, copy, {});
}

}  // namespace tensorprobe::bindings
