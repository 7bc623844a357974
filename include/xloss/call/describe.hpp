#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <xloss/call/call.hpp>
#include <xloss/call/context.hpp>

// From a context and named arguments whose types are right to the description of their call. None of this
// depends on the formula, so losses that are called alike share it.

namespace xloss::detail {

template <class Context>
XLOSS_PER_ISA execution_context describe_context(Context& where) {
    using Executor = executor_t<Context>;
    execution_context context;
    if constexpr (replica_of_any<Executor>) {
        context.replica = &executor_of(where);
    } else if constexpr (strategy_policy<Executor>) {
        context.strategy = &executor_of(where);
        context.processes = &executor_of(where).peers();
        context.run = [](topology& replicas, replica_function step) {
            static_cast<Executor&>(replicas).run(step);
        };
    }
    if constexpr (is_step<std::remove_const_t<Context>>) {
        context.step = &where.normaliser();
        context.statistics = &where.statistics();
    }
    context.shared = is_once<std::remove_const_t<Context>>;
    return context;
}

/// Puts an argument in a description, unless it is an array.
template <class Key, class Value>
XLOSS_PER_ISA void describe_option([[maybe_unused]] call& c,
                                   [[maybe_unused]] const argument<Key, Value>& arg) {
    if constexpr (one_of<Key, key::ignore_label>) c.ignore_label = static_cast<std::int64_t>(arg.value);
    if constexpr (one_of<Key, key::global_batch>) c.global_batch = static_cast<std::int64_t>(arg.value);
    if constexpr (one_of<Key, key::example_axes>) c.example_axes = static_cast<std::int64_t>(arg.value);
    if constexpr (one_of<Key, key::class_axis>) c.class_axis = static_cast<std::int64_t>(arg.value);
    if constexpr (one_of<Key, key::head_bytes>) c.head_bytes = static_cast<std::int64_t>(arg.value);
    if constexpr (one_of<Key, key::grad_scale>) c.grad_scale = static_cast<double>(arg.value);
    if constexpr (one_of<Key, key::planned>) c.planned = arg.value.entries();
    if constexpr (one_of<Key, key::padding_begins>) c.padding_begins = arg.value;
    if constexpr (one_of<Key, key::running>) c.running = &arg.value;
}

template <class Key, array A>
XLOSS_PER_ISA array_argument describe_array(const A& a) {
    return {{key_name<Key>, dtype_of<element_t<A>>}, a};
}

template <class Key>
using is_array_key = mp::mp_bool<array_key<Key>>;

template <class... Args>
using array_keys = mp::mp_copy_if<mp::mp_list<key_of<Args>...>, is_array_key>;

/// The description of a call, which holds its arrays.
template <class Keys>
class described_call;

template <class... Keys>
class described_call<mp::mp_list<Keys...>> : public call {
public:
    template <class... Args>
    XLOSS_PER_ISA described_call(divisor divides_by, const execution_context& context, const Args&... args)
        : call(divides_by, context), storage_{describe_array<Keys>(value_of<Keys>(args...))...} {
        arrays = storage_;
        (describe_option(*this, args), ...);
    }
    described_call(const described_call&) = delete;
    described_call& operator=(const described_call&) = delete;
    XLOSS_PER_ISA ~described_call() = default;

private:
    std::array<array_argument, sizeof...(Keys)> storage_;
};

/// The arrays of a call as a map from key to element type, which is all that its kernel depends on.
template <class Arg>
using key_and_element = mp::mp_list<key_of<Arg>, element_t<typename Arg::value_type>>;
template <class Arg>
using binds_array = is_array_key<key_of<Arg>>;
template <class... Args>
using elements_of = mp::mp_transform<key_and_element, mp::mp_copy_if<mp::mp_list<Args...>, binds_array>>;

/// The element type of the array bound to `Key`; `void` if there is none.
template <class Elements, class Key>
using element_at = mp::mp_eval_or<void, mp::mp_second, mp::mp_map_find<Elements, Key>>;

template <class Elements, class Input>
inline constexpr bool adds_gradient = mp::mp_map_contains<Elements, key::add_grad<Input>>::value;

/// The element type of an input's `grad` or `add_grad`; `void` if it has neither.
template <class Elements, class Input>
using gradient_element =
    element_at<Elements, mp::mp_if_c<adds_gradient<Elements, Input>, key::add_grad<Input>, key::grad<Input>>>;

/// The type in which a call on the host computes.
template <class... Args>
using real_for = std::conditional_t<precision_of(typed_names_of<Args...>) == dtype::f32, float, double>;

}  // namespace xloss::detail
