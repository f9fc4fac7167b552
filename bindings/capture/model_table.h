#pragma once

#include <unordered_map>
#include <unordered_set>

#include "session.h"

namespace tensorprobe::bindings {

struct KnownModule {
  nanobind::object module;
  std::string path;
  std::string class_name;
  std::string qualified;
  std::shared_ptr<const ModuleHint> hint;  // Null unless the settings say how it is split.
  bool is_root = false;
  bool is_forced = false;
  bool has_stand_ins = false;  // FSDP2 swaps such parameters for others while the module runs.
  mutable bool has_idle_parameters = false;  // Frozen or lazy ones, which may come to be trained.
};
using KnownModulePtr = std::shared_ptr<const KnownModule>;

// The path of each module, parameter and buffer of the models under watch. All of it is kept here,
// by identity, and only for a step: nothing is put on the modules.
class ModelTable {
 public:
  explicit ModelTable(Session& session) : session_(session) {}

  // Takes in a model and all inside it, records its buffers, and returns the new modules.
  std::vector<KnownModulePtr> adopt(nanobind::handle model, const std::string& path);

  // Looks through the models again for an unknown module, once, and returns the new modules.
  std::vector<KnownModulePtr> search_for(nanobind::handle module);

  // Has a module recorded under this name, whatever the level is, until that is ended.
  KnownModulePtr single_out(nanobind::handle module, const std::string& name);
  void end_singling_out() { singled_out_.clear(); }

  // Names those that it has now. Returns whether all are plain ones.
  bool name_parameters(const KnownModule& module);

  KnownModulePtr find(nanobind::handle module) const;
  bool is_empty() const { return modules_.empty(); }
  void forget();

 private:
  void add(nanobind::handle module, const std::string& path, std::vector<KnownModulePtr>& added,
           nanobind::dict& buffers);
  void add_descendants(nanobind::handle module, const std::string& path,
                       std::vector<KnownModulePtr>& added, nanobind::dict& buffers);
  KnownModule describe(nanobind::handle module, const std::string& path);

  Session& session_;
  std::unordered_map<const void*, KnownModulePtr> modules_;
  std::vector<KnownModulePtr> singled_out_;
  std::unordered_set<const void*> strangers_;
};

}  // namespace tensorprobe::bindings
