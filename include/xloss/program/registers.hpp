#pragma once

#include <type_traits>

#include <xloss/program/groups.hpp>

namespace xloss::detail {

template <int Id, class T>
struct cell {
    T value;
};

template <int Id, class T>
XLOSS_PORTABLE T& get(cell<Id, T>& slot) {
    return slot.value;
}

template <int Id, class T>
XLOSS_PORTABLE const T& get(const cell<Id, T>& slot) {
    return slot.value;
}

/// One `T` for each id.
template <class T, class Ids>
struct cells;
template <class T, int... Ids>
struct cells<T, indices<Ids...>> : cell<Ids, T>... {};

template <class P, class V, int Id>
using register_cell =
    cell<Id, std::conditional_t<is_condition(instruction_of<P, Id>.code), typename V::mask, V>>;

/// One `V`, or its mask, for each instruction.
template <class P, class V, class Ids>
struct registers;
template <class P, class V, int... Ids>
struct registers<P, V, indices<Ids...>> : register_cell<P, V, Ids>... {};

}  // namespace xloss::detail
