#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/TracerMode.h>
#include <ATen/core/Tensor.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <concepts>
#include <cstddef>
#include <stdexcept>
#include <type_traits>

#include <xloss/array/layout.hpp>
#include <xloss/array/source.hpp>
#include <xloss/support/fail.hpp>

// A tensor knows its element type at run time, and an array at compile time. This turns one into the other.

template <>
struct xloss::element_traits<c10::Half> {
    using type = xloss::float16;
};

template <>
struct xloss::element_traits<c10::BFloat16> {
    using type = xloss::bfloat16;
};

namespace xloss::detail {

namespace libtorch {

inline layout layout_of(const at::Tensor& tensor) {
    const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
    layout result;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) result.push_back(sizes[axis], strides[axis]);
    return result;
}

}  // namespace libtorch

/// A tensor that is known to hold `T`s in host memory. `T` is const for an input.
template <class T>
struct typed_tensor {
    at::Tensor tensor;
};

template <class T>
struct source<typed_tensor<T>> {
    using element = T;
    static constexpr bool borrowed = true;

    static T* origin(const typed_tensor<T>& a) {
        if constexpr (std::is_const_v<T>) {
            return static_cast<T*>(a.tensor.const_data_ptr());
        } else {
            return static_cast<T*>(a.tensor.mutable_data_ptr());
        }
    }

    static layout layout_of(const typed_tensor<T>& a) { return libtorch::layout_of(a.tensor); }
};

template <class T>
struct source<const typed_tensor<T>> : source<typed_tensor<T>> {};

namespace libtorch {

template <at::ScalarType Dtype>
using element_of = typename c10::impl::ScalarTypeToCPPType<Dtype>::type;

template <class T>
inline constexpr at::ScalarType dtype_of = c10::CppTypeToScalarType<T>::value;

constexpr bool is_real(at::ScalarType dtype) {
    return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf || dtype == at::kBFloat16;
}

/// The dtypes for which some code is compiled.
template <at::ScalarType First, at::ScalarType... Rest>
struct dtypes {
    using first = element_of<First>;

    static constexpr bool has(at::ScalarType dtype) { return ((dtype == First) || ... || (dtype == Rest)); }

    /// `f(std::type_identity<T>{})`, for the element type of a `dtype` that the list has.
    template <std::invocable<std::type_identity<first>> F>
    static auto visit([[maybe_unused]] at::ScalarType dtype, const F& f) {
        if constexpr (sizeof...(Rest) != 0) {
            if (dtype != First) return dtypes<Rest...>::visit(dtype, f);
        }
        return f(std::type_identity<first>{});
    }
};

using real_dtypes = dtypes<at::kFloat, at::kDouble, at::kHalf, at::kBFloat16>;

/// A row-major tensor whose elements are not initialised. `at::empty` takes half as long again.
template <class T>
at::Tensor allocate(at::IntArrayRef sizes) {
    return at::detail::empty_cpu(sizes, dtype_of<T>);
}

/// Whether a tensor's elements lie in its storage, at constant strides.
inline bool is_plain(const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage() &&
           !tensor._is_zerotensor() && !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
           !tensor.key_set().has(c10::DispatchKey::Functionalize);
}

/// Throws unless `tensor` has its elements in host memory, at constant strides.
inline void check_memory(const char* name, const at::Tensor& tensor) {
    if (!tensor.defined()) fail(name, " is an undefined tensor");
    if (!tensor.is_cpu()) {
        fail(name, " is on the device ", tensor.device(), ", but <xloss/torch.hpp> takes CPU tensors");
    }
    if (!is_plain(tensor)) fail(name, " is a sparse, nested or otherwise special tensor. Pass a dense one");
}

/// Throws while a tracer records LibTorch's operators. It cannot see our work on their memory, so its graph
/// would hold the results as constants.
inline void refuse_tracing() {
    const bool jit_traces = at::tracer::impl::is_dispatch_enabled();
    const bool fx_traces =
        c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::PreDispatch) ||
        c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::PROXY).has_value();
    if (!jit_traces && !fx_traces) return;
    fail<std::logic_error>(
        "jit.trace, make_fx and torch.export cannot record this call, and would freeze its result "
        "into a constant. Trace the model alone, and call the loss on its output");
}

}  // namespace libtorch
}  // namespace xloss::detail
