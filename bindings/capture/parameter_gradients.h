#pragma once

#include <map>

#include "model_table.h"

namespace tensorprobe::bindings {

// Records the gradients of each module's own parameters, once for every backward pass.
class ParameterGradients {
 public:
  struct Owner {
    ParameterGradients* gradients;
    KnownModulePtr module;
    std::vector<std::string> followed;
    CallPtr record;
    std::vector<std::string> hooked;  // Those whose gradient has come through their own hook.
  };

  // Called with a gradient, or if `is_after_accumulation`, with the parameter.
  struct Hook {
    std::weak_ptr<Owner> owner;
    std::string name;
    bool is_after_accumulation;

    void operator()(nanobind::handle argument) const;
  };

  explicit ParameterGradients(Session& session) : session_(session) {}

  // It may be called again, for the parameters that were idle before.
  void follow(const KnownModulePtr& module);
  void flush();
  // Takes all hooks off the parameters.
  void forget();

 private:
  void add(const std::shared_ptr<Owner>& owner, const std::string& name, nanobind::handle gradient);
  void close(Owner& owner);

  Session& session_;
  std::vector<std::shared_ptr<Owner>> owners_;
  std::map<std::pair<const void*, std::string>, std::shared_ptr<Owner>> by_module_;
  std::vector<nanobind::object> removers_;
};

}  // namespace tensorprobe::bindings
