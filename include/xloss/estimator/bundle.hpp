#pragma once

#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include <xloss/formula/node.hpp>

namespace xloss {

/// The usual name for what a model reads from a batch.
inline constexpr input<"features"> features{};

/// Values by name: a batch, a model's outputs, or their gradients. `bundle(features = x, label = y)` owns its
/// values: it moves from a temporary and copies anything else.
template <class... Arguments>
class bundle {
public:
    using keys = detail::mp::mp_list<typename Arguments::key...>;

    /// Whether it holds a value of this name. The answer is a constant, for use in `if constexpr`.
    template <class Key>
    static constexpr bool has(detail::keyword<Key> /*name*/) {
        return detail::mp::mp_contains<keys, Key>::value;
    }

    template <class... Keys, class... Values>
    requires std::same_as<detail::mp::mp_list<Keys...>, keys>
    explicit bundle(argument<Keys, Values>... named) : values_(std::forward<Values>(named.value)...) {
        constexpr bool distinct = detail::mp::mp_is_set<keys>::value;
        static_assert(distinct, "repeated name: a bundle holds one value for each");
    }

    template <class Key>
    auto& operator[](detail::keyword<Key> /*name*/) {
        return std::get<position<Key>()>(values_);
    }

    template <class Key>
    const auto& operator[](detail::keyword<Key> /*name*/) const {
        return std::get<position<Key>()>(values_);
    }

private:
    template <class Key>
    static constexpr std::size_t position() {
        constexpr bool present = has(detail::keyword<Key>{});
        static_assert(present,
                      "this bundle has no value of that name. A batch has what the input function returned, "
                      "and the gradients are those of the outputs that this phase's losses read");
        return present ? detail::mp::mp_find<keys, Key>::value : 0;
    }

    std::tuple<typename Arguments::value_type...> values_;
};

template <class... Keys, class... Values>
bundle(argument<Keys, Values>...) -> bundle<argument<Keys, std::remove_cvref_t<Values>>...>;

namespace detail {

template <class T>
concept any_bundle = mp::mp_similar<T, bundle<>>::value;

template <any_bundle Bundle, class Key>
inline constexpr bool holds = Bundle::has(keyword<Key>{});

template <any_bundle Bundle, class Key>
using held = std::remove_cvref_t<decltype(std::declval<Bundle&>()[keyword<Key>{}])>;

}  // namespace detail
}  // namespace xloss
