#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include <xloss/support/isa.hpp>

namespace xloss::detail {

template <class Signature>
class function_ref;

/// A reference to a callable, as C++26's `std::function_ref`. It allocates nothing, and may be empty.
template <class Result, class... Args>
class function_ref<Result(Args...)> {
public:
    function_ref() = default;

    template <class F>
    requires(!std::same_as<F, function_ref>) XLOSS_PER_ISA function_ref(const F& callable)
        : callable_(&callable), invoke_(invoke<F>) {}

    explicit operator bool() const { return invoke_ != nullptr; }

    Result operator()(Args... args) const { return invoke_(callable_, std::forward<Args>(args)...); }

private:
    template <class F>
    XLOSS_PER_ISA static Result invoke(const void* callable, Args... args) {
        return (*static_cast<const F*>(callable))(std::forward<Args>(args)...);
    }

    const void* callable_ = nullptr;
    Result (*invoke_)(const void*, Args...) = nullptr;
};

}  // namespace xloss::detail
