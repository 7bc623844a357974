#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/TracerMode.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>

#include <xloss/array/element.hpp>
#include <xloss/array/layout.hpp>
#include <xloss/call/call.hpp>
#include <xloss/support/dtype.hpp>
#include <xloss/support/fail.hpp>

// A LibTorch tensor as memory that a loss can read.

template <>
struct xloss::element_traits<c10::Half> {
    using type = xloss::float16;
};

template <>
struct xloss::element_traits<c10::BFloat16> {
    using type = xloss::bfloat16;
};

namespace xloss::detail::libtorch {

inline layout layout_of(const at::Tensor& tensor) {
    const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
    layout result;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) result.push_back(sizes[axis], strides[axis]);
    return result;
}

/// Our name for a dtype, if a loss can read it.
constexpr std::optional<dtype> dtype_from(at::ScalarType type) {
    switch (type) {
        case at::kBool: return dtype::boolean;
        case at::kByte: return dtype::u8;
        case at::kChar: return dtype::i8;
        case at::kUInt16: return dtype::u16;
        case at::kShort: return dtype::i16;
        case at::kUInt32: return dtype::u32;
        case at::kInt: return dtype::i32;
        case at::kUInt64: return dtype::u64;
        case at::kLong: return dtype::i64;
        case at::kHalf: return dtype::f16;
        case at::kBFloat16: return dtype::bf16;
        case at::kFloat: return dtype::f32;
        case at::kDouble: return dtype::f64;
        default: return std::nullopt;
    }
}

constexpr bool is_real(at::ScalarType type) { return dtype_from(type) && detail::is_real(*dtype_from(type)); }

inline constexpr at::ScalarType real_dtypes[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16};

/// The inverse of `dtype_from`.
constexpr at::ScalarType scalar_type_of(dtype type) {
    auto found = at::ScalarType{};
    while (dtype_from(found) != type) found = static_cast<at::ScalarType>(static_cast<int>(found) + 1);
    return found;
}

/// A tensor as an array of a call.
inline array_argument as_array(const parameter_name& name, const at::Tensor& tensor) {
    return {typed_name{name, *dtype_from(tensor.scalar_type())}, tensor.const_data_ptr(), layout_of(tensor),
            static_cast<std::size_t>(tensor.element_size())};
}

/// A row-major tensor whose elements are not initialised. `at::empty` takes half as long again.
inline at::Tensor allocate(const shape& lengths, at::ScalarType type) {
    std::int64_t sizes[shape::max_rank]{};
    std::copy(lengths.begin(), lengths.end(), sizes);
    return at::detail::empty_cpu({sizes, lengths.rank()}, type);
}

/// One with the shape of another, whose axes keep their order in memory.
inline at::Tensor empty_like(const at::Tensor& model, at::ScalarType type) {
    return at::empty_like(model, model.options().dtype(type));
}

/// The same, and quicker for a tensor in host memory.
inline at::Tensor allocate_like(const at::Tensor& model, at::ScalarType type) {
    if (!model.is_cpu() || !model.is_contiguous()) return empty_like(model, type);
    return at::detail::empty_strided_cpu(model.sizes(), model.strides(), type);
}

/// Whether a tensor's elements lie in its storage, at constant strides.
inline bool is_plain(const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage() &&
           !tensor._is_zerotensor() && !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
           !tensor.key_set().has(c10::DispatchKey::Functionalize);
}

inline void check_plain(std::string_view name, const at::Tensor& tensor) {
    if (!is_plain(tensor)) fail(name, " is a sparse, nested or otherwise special tensor. Pass a dense one");
}

/// Throws unless `tensor` has its elements in host memory, at constant strides.
inline void check_memory(std::string_view name, const at::Tensor& tensor) {
    if (!tensor.is_cpu()) {
        fail(name, " is on the device ", tensor.device(), ", but <xloss/torch.hpp> takes CPU tensors",
             tensor.is_cuda() ? ". A loss takes CUDA tensors if nvcc compiles it after <xloss/torch_cuda.hpp>"
                              : "");
    }
    check_plain(name, tensor);
}

/// Throws while a tracer records LibTorch's operators. It cannot see our work on their memory, so its graph
/// would hold the results as constants.
inline void refuse_tracing() {
    const bool jit_traces = at::tracer::impl::is_dispatch_enabled();
    const bool fx_traces =
        c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::PreDispatch) ||
        c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::PROXY).has_value();
    const bool compiles =
        c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE).has_value();
    if (!jit_traces && !fx_traces && !compiles) return;
    fail<std::logic_error>(
        "torch.compile, jit.trace, make_fx and torch.export cannot record this call, and would freeze its "
        "result into a constant. Register the loss with xl::define_op, and count a step outside the trace");
}

}  // namespace xloss::detail::libtorch
