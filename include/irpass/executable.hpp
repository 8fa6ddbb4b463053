// Compiling and running, with kernels of the host's.
#ifndef IRPASS_EXECUTABLE_HPP
#define IRPASS_EXECUTABLE_HPP

#include "module.hpp"

namespace irpass {

// A tensor that a kernel is lent. `Void` is `const void` for an input.
template <class Void>
class KernelTensor {
 public:
  explicit KernelTensor(const irpass_dltensor& tensor) : tensor_(&tensor) {}

  // Has the layout of DLPack's `DLTensor`.
  const irpass_dltensor* raw() const { return tensor_; }
  DType dtype() const { return DType(tensor_->dtype); }
  Shape shape() const { return Shape(tensor_->shape, tensor_->shape + tensor_->ndim); }
  size_t size() const { return detail::element_count({tensor_->shape, size_t(tensor_->ndim)}); }
  Void* bytes() const { return tensor_->data; }

  // These throw unless the elements are of type `T`.
  template <class T>
  auto elements() const {
    return detail::elements<std::conditional_t<std::is_const_v<Void>, const T, T>>(dtype(), tensor_->data, size());
  }
  template <class T>
  auto* data() const {
    return elements<T>().data();
  }

 private:
  const irpass_dltensor* tensor_;
};

// Tuples are flattened. The outputs are allocated, and the kernel writes every element.
struct KernelCall {
  explicit KernelCall(const irpass_kernel_call& call)
      : inputs(call.inputs, call.inputs + call.input_count),
        outputs(call.outputs, call.outputs + call.output_count),
        attrs(detail::attrs_of(call)) {}

  std::vector<KernelTensor<const void>> inputs;
  std::vector<KernelTensor<void>> outputs;
  Attrs attrs;
};

using Kernel = std::function<void(const KernelCall&)>;

// Compiles a function with that `Composite` or `Compiler` name, which is the `@main` of the module. Where it gives
// `nullptr`, the body runs.
using Backend = std::function<Kernel(const std::string& name, const Module& function)>;

// The code of a region that `precompile` made. Its bytes end with the callback.
struct CompiledRegion {
  std::string target, symbol;
  std::string_view code;
};

// Makes the kernel that runs a region's code. What the kernel captures lasts as long as the executable.
using Loader = std::function<Kernel(const CompiledRegion&)>;

// Gives the memory for the result at a position, as `irpass_allocator` does.
using Allocator = std::function<void*(size_t index, DType dtype, const Shape& shape)>;

// The fields are those of `irpass_compile_options`.
struct CompileOptions {
  std::string entry = "main";
  size_t threads = 0;
  bool reference = false;
  // By the `Composite` or `Compiler` attribute of the functions that they stand in for.
  std::map<std::string, Kernel> kernels;
  // Asked once about each such function that `kernels` has nothing for.
  Backend backend;
  // Stops the compiling, and no run.
  std::optional<Cancel> cancel = {};
  uint64_t seed = 0;
  // By the target of the compiled regions that they load.
  std::map<std::string, Loader> loaders = {};
};

struct ProfileRow {
  std::string name;
  uint64_t calls;
  double seconds;
  double flops;
  double bytes;
  std::vector<Origin> origins = {};
};

// The fields are those of `irpass_stats`.
struct Stats {
  size_t peak_bytes = 0;
  size_t allocated_bytes = 0;
  std::vector<ProfileRow> profile;
  std::string profile_text;
  std::vector<ProfileRow> steps = {};
};

// The fields are those of `irpass_run_options`.
struct RunOptions {
  Stats* stats = nullptr;
  bool profile = false;
  size_t memory_limit = 0;
  std::optional<Cancel> cancel;
};

// One tensor that goes into a run or comes out.
struct Port {
  std::string name;
  Type type;
  // What the model calls it.
  std::string model_name = {};
};

namespace detail {

inline irpass_host_kernel to_c(const char* name, Kernel kernel) {
  auto run = [](void* user, const irpass_kernel_call* call) {
    return guard([&] { (*static_cast<Kernel*>(user))(KernelCall(*call)); });
  };
  return {name, run, new Kernel(std::move(kernel)), destroy<Kernel>};
}

inline irpass_error* call_backend(void* backend, const irpass_backend_call* call, irpass_host_kernel* made) {
  return guard([&] {
    Kernel kernel = (*static_cast<Backend*>(backend))(call->name, Module::share(call->module));
    if (kernel) *made = to_c(nullptr, std::move(kernel));
  });
}

inline irpass_error* call_loader(void* loader, const irpass_code_call* call, irpass_host_kernel* made) {
  return guard([&] {
    std::string_view code(static_cast<const char*>(call->data), call->size);
    Kernel kernel = (*static_cast<Loader*>(loader))({call->target, call->symbol, code});
    if (kernel) *made = to_c(nullptr, std::move(kernel));
  });
}

// `call` must hand the options to irpass, which then owns the copies of the kernels and loaders.
template <class Call>
auto with_options(const CompileOptions& options, Call call) {
  auto raw = sized<irpass_compile_options>();
  raw.entry = c_str(options.entry);
  // A name that is refused must not leave the copies before it without an owner.
  for (const auto& entry : options.kernels) c_str(entry.first);
  for (const auto& entry : options.loaders) c_str(entry.first);
  auto loaders = map(options.loaders, [](const auto& entry) {
    return irpass_loader{entry.first.c_str(), call_loader, new Loader(entry.second), destroy<Loader>};
  });
  auto kernels = map(options.kernels, [](const auto& entry) { return to_c(entry.first.c_str(), entry.second); });
  raw.threads = options.threads;
  raw.reference = options.reference;
  raw.seed = options.seed;
  raw.cancel = or_null(options.cancel);
  raw.kernels = kernels.data();
  raw.kernel_count = kernels.size();
  raw.loaders = loaders.data();
  raw.loader_count = loaders.size();
  if (options.backend) {
    raw.backend = call_backend;
    raw.backend_user = const_cast<Backend*>(&options.backend);
  }
  return call(&raw);
}

template <class Call, class... Args>
void run_with(const RunOptions& options, Call call, Args... args) {
  irpass_stats* stats = nullptr;
  auto raw = sized<irpass_run_options>();
  raw.memory_limit = options.memory_limit;
  raw.cancel = or_null(options.cancel);
  raw.profile = options.profile;
  if (options.stats) raw.stats = &stats;
  check(call(args..., &raw));
  if (!stats) return;
  std::unique_ptr<irpass_stats, void (*)(irpass_stats*)> owner(stats, api().stats_free);
  auto row = [](const irpass_profile_row* each) {
    auto origins = origins_from_c(each->origins, each->origin_count);
    return ProfileRow{each->name, each->calls, each->seconds, each->flops, each->bytes, std::move(origins)};
  };
  *options.stats = {stats->peak_bytes, stats->allocated_bytes, map(Span(stats->profile, stats->profile_count), row),
                    text(stats->profile_text), map(Span(stats->steps, stats->step_count), row)};
}

// Calls `irpass_run` or its like, for `count` new tensors.
template <class Call, class T>
std::vector<Tensor> run_for(size_t count, Call call, T* runner, const std::vector<Tensor>& tensors,
                            const RunOptions& options) {
  std::vector<irpass_tensor*> results(count);
  run_with(options, call, runner, raws(tensors).data(), tensors.size(), results.data(), results.size());
  return map(results,
             [](irpass_tensor* result) { return Tensor(std::shared_ptr<irpass_tensor>(result, api().tensor_free)); });
}

template <class T>
std::vector<Port> ports(const irpass_port* (*port_at)(const T*, size_t), const T* owner) {
  std::vector<Port> all;
  while (const irpass_port* port = port_at(owner, all.size()))
    all.push_back({port->name, Type::share(port->type), port->model_name});
  return all;
}

inline std::vector<Tensor> in_order(const std::vector<Port>& ports, const TensorMap& tensors) {
  return map(ports, [&](const Port& port) {
    auto found = tensors.find(port.name);
    if (found == tensors.end()) throw Error(Code::argument, "no tensor was given for the input `" + port.name + "`");
    return found->second;
  });
}

}  // namespace detail

// Gives the code for a region of `target`, which is the `@main` of the module, or nothing to leave it as it is.
using RegionCompiler = std::function<std::optional<std::string>(const std::string& target, const Module& region)>;

// Replaces the offloaded regions by their code. The result can be saved without their weights, and runs through a
// `Loader`.
inline Module precompile(const Module& module, RegionCompiler compiler) {
  auto call = [](void* user, const irpass_backend_call* region, irpass_tensor** made) {
    return guard([&] {
      auto code = (*static_cast<RegionCompiler*>(user))(region->name, Module::share(region->module));
      if (code)
        check(api().tensor_share(Tensor(DType::uint8, {int64_t(code->size())}, code->data()).freeze().raw(), made));
    });
  };
  return Module::from_call(api().module_precompile, module.raw(), +call, static_cast<void*>(&compiler));
}

// For the whole process, where `CompileOptions::loaders` has none for `target`. `nullptr` removes it.
inline void register_loader(const std::string& target, Loader loader) {
  irpass_code_loader call = loader ? detail::call_loader : nullptr;
  const char* name = detail::c_str(target);
  Loader* user = loader ? new Loader(std::move(loader)) : nullptr;
  check(api().register_loader(name, call, user, detail::destroy<Loader>));
}

// A function that is ready to run, on any number of threads at once.
class Executable : public detail::Handle<irpass_executable> {
 public:
  explicit Executable(const Module& module, const CompileOptions& options = {})
      : Handle(detail::with_options(options, [&](const irpass_compile_options* raw) {
          return detail::make(api().executable_free, api().compile, module.raw(), raw);
        })) {}

  std::vector<Port> inputs() const { return detail::ports(api().executable_input, raw()); }
  std::vector<Port> outputs() const { return detail::ports(api().executable_output, raw()); }
  // The position among a run's results of the one that the model calls `name`.
  size_t output_index(const std::string& name) const {
    return detail::get<size_t>(api().executable_find_output, raw(), detail::c_str(name));
  }
  // `given`, with each input's tensor under the input's own name, as `irpass_executable_match_inputs` finds it.
  TensorMap match_inputs(const TensorMap& given) const {
    auto map = detail::to_c(given);
    check(api().executable_match_inputs(raw(), map.get()));
    return detail::from_c(map.get());
  }
  // Likewise, with a seeded tensor for each input that it lacks.
  TensorMap random_inputs(uint64_t seed = 0, const TensorMap& given = {}) const {
    auto map = detail::to_c(given);
    check(api().executable_random_inputs(raw(), seed, map.get()));
    return detail::from_c(map.get());
  }

  // The next runs draw what the first ones would have with this seed.
  void set_seed(uint64_t seed) const { check(api().executable_set_seed(raw(), seed)); }

  // Takes the inputs in order, and gives new tensors.
  std::vector<Tensor> run(const std::vector<Tensor>& tensors, const RunOptions& options = {}) const {
    return detail::run_for(api().executable_output_count(raw()), api().run, raw(), tensors, options);
  }
  // Takes the inputs by name, and warns of other tensors.
  std::vector<Tensor> run_named(const TensorMap& tensors, const RunOptions& options = {}) const {
    std::vector<Port> ports = inputs();
    bool is_exact = ports.size() == tensors.size();
    for (const Port& port : ports) is_exact = is_exact && tensors.count(port.name);
    return run(is_exact ? detail::in_order(ports, tensors) : detail::in_order(ports, match_inputs(tensors)), options);
  }
  // Writes into `results`, which may be inputs too.
  void run_into(const std::vector<Tensor>& tensors, const std::vector<Tensor>& results,
                const RunOptions& options = {}) const {
    detail::run_with(options, api().run_into, raw(), detail::raws(tensors).data(), tensors.size(),
                     detail::raws(results).data(), results.size());
  }
  // Likewise, where the shapes of the results are not known beforehand.
  void run_allocating(const std::vector<Tensor>& tensors, Allocator allocate, const RunOptions& options = {}) const {
    auto call = [](void* user, const irpass_allocation* result, void** data) {
      return guard([&] {
        Shape shape(result->shape, result->shape + result->rank);
        *data = (*static_cast<Allocator*>(user))(result->index, DType(result->dtype), shape);
      });
    };
    detail::run_with(options, api().run_allocating, raw(), detail::raws(tensors).data(), tensors.size(), +call,
                     &allocate);
  }
};

}  // namespace irpass

#endif
