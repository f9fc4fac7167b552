#include "tensorprobe/kernels/cuda/compiler.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "tensorprobe/base/embedded_files.h"
#include "tensorprobe/kernels/cuda/shared_library.h"

namespace tensorprobe::cuda {

std::string entry_name(std::string_view format) {
  return fmt::format("tensorprobe_summarize_{}", format);
}

struct Compiler::Nvrtc {
  using Program = void*;
  using Texts = const char* const*;
  using Size = Function<Program, size_t*>;
  using Copy = Function<Program, char*>;

  explicit Nvrtc(const std::string& name) : library(name) { load_builtins(); }

  void load_builtins() const;
  int target_for(int capability) const;
  std::string compile(std::string_view format, int capability) const;

  void check(const char* function, int status) const {
    if (status != 0) fail("{} of {} gave {}", function, library.name(), error_text(status));
  }

  std::string output(Program program, const Size& get_size, const Copy& copy) const {
    size_t size = 0;
    check(get_size.name, get_size.call(program, &size));
    std::string bytes(size, '\0');
    check(copy.name, copy.call(program, bytes.data()));
    return bytes;
  }

  SharedLibrary library;
  const char* (*error_text)(int) =
      reinterpret_cast<const char* (*)(int)>(library.symbol("nvrtcGetErrorString"));
  Function<int*, int*> version{library, "nvrtcVersion"};
  Function<int*> count_targets{library, "nvrtcGetNumSupportedArchs"};
  Function<int*> list_targets{library, "nvrtcGetSupportedArchs"};
  Function<Program*, const char*, const char*, int, Texts, Texts> create{library,
                                                                         "nvrtcCreateProgram"};
  Function<Program*> destroy{library, "nvrtcDestroyProgram"};
  Function<Program, int, Texts> run{library, "nvrtcCompileProgram"};
  Size log_size{library, "nvrtcGetProgramLogSize"};
  Copy log{library, "nvrtcGetProgramLog"};
  Size cubin_size{library, "nvrtcGetCUBINSize"};
  Copy cubin{library, "nvrtcGetCUBIN"};
  Size ptx_size{library, "nvrtcGetPTXSize"};
  Copy ptx{library, "nvrtcGetPTX"};
};

// NVRTC asks for this library by its bare name, and a wheel's folder is on no search path.
void Compiler::Nvrtc::load_builtins() const {
  int major = 0;
  int minor = 0;
  check(version.name, version.call(&major, &minor));
  Dl_info found{};
  if (dladdr(library.symbol(version.name), &found) == 0 || found.dli_fname == nullptr) return;
  const std::string name = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  dlopen(std::filesystem::path(found.dli_fname).replace_filename(name).c_str(), RTLD_NOW);
}

int Compiler::Nvrtc::target_for(int capability) const {
  int count = 0;
  check(count_targets.name, count_targets.call(&count));
  std::vector<int> targets(static_cast<size_t>(count));
  check(list_targets.name, list_targets.call(targets.data()));
  std::erase_if(targets, [&](int target) { return target > capability; });
  if (targets.empty()) fail("{} cannot compile for sm_{}", library.name(), capability);
  return *std::max_element(targets.begin(), targets.end());
}

std::string Compiler::Nvrtc::compile(std::string_view format, int capability) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  constexpr std::string_view kFolder = "src/tensorprobe/kernels/cuda/device/";
  for (const EmbeddedFile& file : embedded_files()) {
    if (!file.name.starts_with(kFolder)) continue;
    names.push_back(&file.name[kFolder.size()]);
    texts.push_back(file.content.data());
  }
  Program program = nullptr;
  check(create.name, create.call(&program, "#include \"program.cu\"\n", "tensorprobe.cu",
                                 static_cast<int>(names.size()), texts.data(), names.data()));
  const auto release = [this](Program* made) { destroy.call(made); };
  const std::unique_ptr<Program, decltype(release)> owner(&program, release);

  const int target = target_for(capability);
  const bool is_exact = target == capability;
  const std::string architecture =
      fmt::format("--gpu-architecture={}_{}", is_exact ? "sm" : "compute", target);
  const std::string format_macro = fmt::format("-DFORMAT={}", format);
  const std::string entry_macro = "-DENTRY=" + entry_name(format);
  // The result must not depend on where a compiler chooses to fuse operations.
  const std::array options{"--std=c++17", "--fmad=false", architecture.c_str(),
                           format_macro.c_str(), entry_macro.c_str()};
  if (const int status = run.call(program, options.size(), options.data())) {
    const std::string text = output(program, log_size, log);
    fail("{} gave {}: {}", library.name(), error_text(status),
         text.substr(0, text.find_first_of(std::string_view("\n\0", 2))));
  }
  return is_exact ? output(program, cubin_size, cubin) : output(program, ptx_size, ptx);
}

Compiler::Compiler(const std::vector<std::string>& libraries) {
  std::string cause;
  for (const std::string& name : libraries) {
    try {
      nvrtc_ = std::make_unique<Nvrtc>(name);
      return;
    } catch (const Error& error) {
      if (cause.empty()) cause = error.what();
    }
  }
  fail("NVRTC was not found ({})", cause);
}

Compiler::~Compiler() = default;

const std::string& Compiler::image(std::string_view format, int capability) {
  const std::lock_guard lock(mutex_);
  std::string& known = images_[{std::string(format), capability}];
  if (known.empty()) known = nvrtc_->compile(format, capability);
  return known;
}

}  // namespace tensorprobe::cuda
