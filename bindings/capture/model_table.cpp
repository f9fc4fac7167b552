#include "model_table.h"

#include <fmt/core.h>

#include "../python_calls.h"
#include "value_encoder.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {

KnownModule ModelTable::describe(nb::handle module, const std::string& path) {
  static const Name name("__name__");
  static const Name package("__module__");
  static const Name qualname("__qualname__");
  const nb::handle type = module.type();
  return {nb::borrow(module), path, to_text(name.of(type)),
          to_text(package.of(type)) + "." + to_text(qualname.of(type))};
}

void ModelTable::add(nb::handle module, const std::string& path, std::vector<KnownModulePtr>& added,
                     nb::dict& buffers) {
  const Framework& api = session_.api;
  if (modules_.contains(module.ptr())) return;
  KnownModule known = describe(module, path);
  known.is_root = added.empty();
  known.has_stand_ins = !name_parameters(known);
  known.hint = session_.recorder.split().hint_for(path, known.class_name);
  modules_[module.ptr()] = added.emplace_back(std::make_shared<KnownModule>(std::move(known)));
  const std::string prefix = path.empty() ? "" : path + ".";
  api.for_each_member(module, Members::kBuffers, [&](const std::string& name, nb::handle tensor) {
    if (session_.reader.name(tensor, prefix + name)) buffers[to_python(prefix + name)] = tensor;
  });
  add_descendants(module, path, added, buffers);
}

bool ModelTable::name_parameters(const KnownModule& module) {
  const std::string prefix = module.path.empty() ? "" : module.path + ".";
  bool are_plain = true;
  session_.api.for_each_member(
      module.module, Members::kParameters, [&](const std::string& name, nb::handle tensor) {
        session_.reader.name(tensor, prefix + name);
        are_plain = are_plain && tensor.type().is(session_.api.parameter_type);
      });
  return are_plain;
}

void ModelTable::add_descendants(nb::handle module, const std::string& path,
                                 std::vector<KnownModulePtr>& added, nb::dict& buffers) {
  session_.api.for_each_member(
      module, Members::kModules, [&](const std::string& name, nb::handle child) {
        add(child, path.empty() ? name : fmt::format("{}.{}", path, name), added, buffers);
      });
}

std::vector<KnownModulePtr> ModelTable::search_for(nb::handle module) {
  if (!strangers_.insert(module.ptr()).second) return {};
  std::vector<KnownModulePtr> all;
  all.reserve(modules_.size());
  for (const auto& [address, known] : modules_) all.push_back(known);
  const auto old_count = std::ssize(all);
  nb::dict buffers;
  for (ptrdiff_t index = 0; index < old_count; ++index) {
    const KnownModulePtr known = all[static_cast<size_t>(index)];
    add_descendants(known->module, known->path, all, buffers);
  }
  return {all.begin() + old_count, all.end()};
}

std::vector<KnownModulePtr> ModelTable::adopt(nb::handle model, const std::string& path) {
  std::vector<KnownModulePtr> added;
  nb::dict buffers;
  add(model, path, added, buffers);
  if (nb::len(buffers) > 0) {
    const KnownModule& root = *added.front();
    const CallPtr call =
        session_.begin(RecordKind::kBuffers, root.class_name, root.qualified, path);
    add_inputs(session_, *call, nb::tuple(), buffers);
    session_.recorder.finish(*call);
  }
  return added;
}

KnownModulePtr ModelTable::single_out(nb::handle module, const std::string& name) {
  KnownModule known = describe(module, name);
  known.is_forced = true;
  if (const KnownModulePtr adopted = find(module)) known.hint = adopted->hint;
  return singled_out_.emplace_back(std::make_shared<KnownModule>(std::move(known)));
}

KnownModulePtr ModelTable::find(nb::handle module) const {
  for (const KnownModulePtr& known : singled_out_) {
    if (known->module.is(module)) return known;
  }
  const auto found = modules_.find(module.ptr());
  return found == modules_.end() ? nullptr : found->second;
}

void ModelTable::forget() {
  end_singling_out();
  modules_.clear();
  strangers_.clear();
  session_.reader.forget_names();
  session_.reader.shards().clear();
}

}  // namespace tensorprobe::bindings
