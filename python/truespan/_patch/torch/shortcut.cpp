// A kernel for PyTorch's dispatcher that gives a small call straight to the kernel it replaced, so that
// the call's arguments never become Python objects. shortcut.py compiles it for the PyTorch at hand.

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>

namespace {

// These and Stack mirror crates/python/src/patch/stack.rs.
enum class Kind : int32_t { Unknown, Absent, Numbers, Tensor, Tensors };

struct Argument {
  static constexpr size_t MOST = 8;
  // Of a tensor's axes, or of a list's items.
  size_t count;
  size_t element_bytes;
  int64_t numbers[MOST];
  int64_t strides[MOST];
};

using Arguments = c10::ArrayRef<c10::IValue>;

struct Stack {
  Kind (*read)(const Arguments* arguments, size_t at, ptrdiff_t item, Argument* into);
  const Arguments* arguments;
};

using LetsPass = bool(void* gate, const Stack* stack);

Kind read_tensor(const at::TensorBase& x, Argument& into) {
  if (!x.defined()) return Kind::Absent;
  // These may run Python, or throw, when asked for their shape.
  if (x.key_set().has(c10::DispatchKey::Python) || x.is_nested()) return Kind::Unknown;
  if (x.layout() != c10::kStrided || x.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return Kind::Unknown;
  into.count = x.dim();
  if (into.count > Argument::MOST) return Kind::Unknown;
  into.element_bytes = x.itemsize();
  std::copy_n(x.sizes().data(), into.count, into.numbers);
  std::copy_n(x.strides().data(), into.count, into.strides);
  return Kind::Tensor;
}

Kind read_numbers(Arguments items, Argument& into) {
  if (items.size() > Argument::MOST) return Kind::Unknown;
  into.count = 0;
  for (const c10::IValue& item : items) {
    if (!item.isInt() && !item.isBool()) return Kind::Unknown;
    into.numbers[into.count++] = item.isInt() ? item.toInt() : item.toBool();
  }
  return Kind::Numbers;
}

// Describes an argument, or an item of it unless `item` is negative. Rust calls it, so it must not throw.
Kind read(const Arguments* arguments, size_t at, ptrdiff_t item, Argument* into) try {
  if (at >= arguments->size()) return Kind::Absent;
  const Arguments among = item < 0 ? *arguments : (*arguments)[at].toListRef();
  const c10::IValue& value = among.at(item < 0 ? at : item);
  if (value.isTensor()) return read_tensor(value.toTensor(), *into);
  if (value.isNone()) return Kind::Absent;
  if (!value.isList()) return read_numbers(Arguments(&value, 1), *into);
  const Arguments items = value.toListRef();
  if (items.empty() || !items[0].isTensor()) return read_numbers(items, *into);
  into->count = items.size();
  return Kind::Tensors;
} catch (const std::exception&) {
  return Kind::Unknown;
}

// The two kernels that a call may go on to.
struct Fork {
  c10::SafeKernelFunction original;
  c10::SafeKernelFunction hook;
  LetsPass* lets_pass;
  // The hook is this Python object as a kernel, and so keeps it alive.
  void* gate;
  std::atomic<bool> is_closed = false;
};

struct Kernel final : c10::OperatorKernel {
  std::shared_ptr<const Fork> shared;

  explicit Kernel(std::shared_ptr<const Fork> fork) : shared(std::move(fork)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* values) {
    // While a thread's first call waits for the GIL, another may end this patch, and even begin the next.
    const auto fork = shared;
    const Arguments arguments = torch::jit::last(*values, op.schema().arguments().size());
    const Stack stack{read, &arguments};
    if (fork->lets_pass(fork->gate, &stack)) return fork->original.callBoxed(op, keys, values);
    if (fork->is_closed) return op.redispatchBoxed(keys, values);
    fork->hook.callBoxed(op, keys, values);
  }
};

struct Shortcut {
  c10::OperatorHandle op;
  c10::DispatchKey key;
  c10::SafeKernelFunction original;
  std::shared_ptr<Fork> fork{};
  std::optional<c10::RegistrationHandleRAII> registration{};

  ~Shortcut() {
    registration.reset();
    if (fork) fork->is_closed = true;
  }
};

// The dispatcher warns of every override.
struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

extern "C" {

// Remembers an op's present kernel. It gives null if it cannot.
Shortcut* truespan_shortcut_new(const char* name, const char* overload, const char* key_name) try {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  const auto key = c10::parseDispatchKey(key_name);
  return new Shortcut{op, key, op.getComputedKernelForDispatchKey(key)};
} catch (const std::exception&) {
  return nullptr;
}

// Goes in front of `gate`, which must have become the op's kernel since. If it cannot, the gate stays in front.
void truespan_shortcut_open(Shortcut* self, LetsPass* lets_pass, void* gate) try {
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  self->fork.reset(new Fork{self->original, self->op.getComputedKernelForDispatchKey(self->key), lets_pass, gate});
  auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(self->fork));
  self->registration.emplace(c10::Dispatcher::singleton().registerImpl(
      self->op.operator_name(), self->key, std::move(kernel), std::nullopt, nullptr, "truespan's shortcut"));
} catch (const std::exception&) {
}

void truespan_shortcut_free(Shortcut* self) { delete self; }

}  // extern "C"
