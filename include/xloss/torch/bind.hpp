#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/loss/signature.hpp>
#include <xloss/torch/tensor.hpp>

// From a call's tensors to arrays. Each combination of types is code to compile, so two choices settle them
// all: one element type for the per-element inputs, and one for the weights.

namespace xloss::detail::libtorch {

/// What a tensor is to a call. Any other argument, and a tensor where no array belongs, has no role.
enum class role : std::uint8_t { none, elements, rows, label, mask, weights };

template <class Arg>
concept tensor_argument =
    !given<unnamed, Arg> && one_of<std::remove_cvref_t<typename Arg::value_type>, at::Tensor>;

template <class Arg, class Key = key_of<Arg>>
constexpr role role_of() {
    if constexpr (!tensor_argument<std::remove_cvref_t<Arg>>) {
        return role::none;
    } else if constexpr (input_key<Key>) {
        return Key::per_element ? role::elements : label_key<Key> ? role::label : role::rows;
    } else {
        return one_of<Key, key::mask>                        ? role::mask
               : one_of<Key, key::weight, key::class_weight> ? role::weights
                                                             : role::none;
    }
}

template <role Role, class... Args>
inline constexpr bool has_role = ((role_of<Args>() == Role) || ...);

inline bool needs_gradient(const at::Tensor& tensor) {
    return tensor.requires_grad() && at::GradMode::is_enabled();
}

inline void check_tensor(const char* name, role part, const at::Tensor& tensor) {
    check_memory(name, tensor);
    const at::ScalarType dtype = tensor.scalar_type();
    const bool whole = at::isIntegralType(dtype, /*includeBool=*/part != role::label);
    if (part == role::label && !whole) {
        fail(name, " has the dtype ", dtype,
             ", but labels are integers. For a probability a class, write categorical_crossentropy");
    }
    if (part == role::mask && !whole) {
        fail("mask has the dtype ", dtype, ", but holds bool or integers. For real factors, write weight");
    }
    if (!whole && !is_real(dtype)) {
        fail(name, " has the dtype ", dtype, ", but a loss reads Float, Double, Half, BFloat16 and integers");
    }
    if (tensor._fw_grad(/*level=*/0).defined()) {
        fail(name, " has a forward-mode tangent, which a loss would drop. Use backward");
    }
}

/// Throws unless each tensor among the arguments is one that its name takes.
template <class... Args>
void check_tensors(const Args&... args) {
    refuse_tracing();
    const auto check = []<class Arg>(const Arg& arg) {
        if constexpr (role_of<Arg>() != role::none) check_tensor(Arg::key::text, role_of<Arg>(), arg.value);
    };
    (check(args), ...);
}

/// The real dtype that holds the tensors of a role: double if all are integers, as for arrays.
template <role Role, class... Args>
at::ScalarType common_dtype(const Args&... args) {
    at::ScalarType reals = at::kBool;
    bool integers = false;
    const auto include = [&]<class Arg>(const Arg& arg) {
        if constexpr (role_of<Arg>() == Role) {
            const at::ScalarType dtype = arg.value.scalar_type();
            if (is_real(dtype)) reals = at::promoteTypes(reals, dtype);
            integers |= at::isIntegralType(dtype, /*includeBool=*/false);
        }
    };
    (include(args), ...);
    if (reals == at::kBool) return at::kDouble;
    return integers ? at::promoteTypes(reals, at::kFloat) : reals;  // 16 bits would round them
}

/// `f(std::type_identity<Weight>{})`, for the type in which the weights among the arguments are read.
template <class... Args>
auto visit_weight_type(const std::invocable<std::type_identity<float>> auto& f, const Args&... args) {
    if constexpr (has_role<role::weights, Args...>) {
        if (common_dtype<role::weights>(args...) == at::kDouble) return f(std::type_identity<double>{});
    }
    return f(std::type_identity<float>{});
}

/// The type in which a loss on these elements is computed.
template <class Element>
using real_for = std::conditional_t<one_of<Element, double>, double, float>;

/// The tensor itself if it holds `T`s, and otherwise a conversion that autograd follows.
template <class T>
typed_tensor<const T> read_as(const at::Tensor& tensor) {
    const at::Tensor plain = tensor.is_neg() ? tensor.resolve_neg() : tensor;
    return {plain.scalar_type() == dtype_of<T> ? plain : plain.to(dtype_of<T>)};
}

/// The argument with an array in place of its tensor, if it has one. With `void` elements, the formula's real
/// inputs keep only their shape.
template <class Element, class Weight, class Arg, role Role = role_of<Arg>()>
decltype(auto) bind(Arg&& arg) {
    [[maybe_unused]] constexpr keyword<key_of<Arg>> name;
    if constexpr (Role == role::none) {
        return std::forward<Arg>(arg);
    } else if constexpr (Role == role::label) {
        return name = read_as<std::int64_t>(arg.value);
    } else if constexpr (Role == role::mask) {
        return name = read_as<bool>(arg.value);
    } else if constexpr (Role == role::weights) {
        return name = read_as<Weight>(arg.value);
    } else if constexpr (std::is_void_v<Element>) {
        return name = read_as<float>(allocate<float>({}).expand(arg.value.sizes()));
    } else {
        return name = read_as<std::conditional_t<Role == role::rows, real_for<Element>, Element>>(arg.value);
    }
}

}  // namespace xloss::detail::libtorch
