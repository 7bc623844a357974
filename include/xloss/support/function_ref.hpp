#pragma once

#include <concepts>

namespace xloss::detail {

template <class Signature>
class function_ref;

/// A reference to a function object, which must outlive it. It is C++26's `std::function_ref`.
template <class Result, class... Args>
class function_ref<Result(Args...)> {
public:
    template <std::invocable<Args...> F>
    function_ref(const F& function) : function_(&function), call_(call<F>) {}

    Result operator()(Args... args) const { return call_(function_, static_cast<Args&&>(args)...); }

private:
    template <class F>
    static Result call(const void* function, Args... args) {
        return (*static_cast<const F*>(function))(static_cast<Args&&>(args)...);
    }

    const void* function_;
    Result (*call_)(const void*, Args...);
};

}  // namespace xloss::detail
