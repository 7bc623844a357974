#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xloss/cuda/device/weigh.hpp>
#include <xloss/kernel/frame.hpp>

// The arguments of a program's kernel. Nothing here depends on the formula.

namespace xloss::detail::gpu {

/// How a kernel reaches a port's arrays.
enum class reach : std::uint8_t {
    label,
    row,     ///< one number a row
    tile,    ///< elements, which it stages in shared memory
    global,  ///< elements that it does not read, or that many rows share and so find in the cache
};

/// `Element` is `void` if the kernel does not read the port, and `Gradient` if it does not write it.
template <reach How, class Element, class Gradient, bool Adds>
struct bound_port : port<Element, Gradient, Adds> {
    static constexpr bool is_label = How == reach::label, is_staged = How == reach::tile;
    static constexpr bool per_element = How >= reach::tile;
    static constexpr bool is_read = !std::is_void_v<Element>, wanted = !std::is_void_v<Gradient>;
    static constexpr unsigned tile_size = is_staged ? sizeof(mp::mp_if_c<is_read, Element, char>) : 0;
};

/// The rows [begin, end) of a call whose shapes have been checked.
template <std::size_t Numbers, std::size_t Scalars, class... Ports>
struct operands {
    static constexpr int input_count = sizeof...(Ports), label_count = (0 + ... + Ports::is_label);
    static constexpr std::size_t number_count = Numbers, scalar_count = Scalars;
    using all_inputs = std::make_integer_sequence<int, input_count>;

    static constexpr unsigned tile_sizes[input_count] = {Ports::tile_size...};
    static constexpr bool are_labels[input_count] = {Ports::is_label...};

    template <int Input>
    using port_at = mp::mp_at_c<mp::mp_list<Ports...>, Input>;

    template <int Input>
    static constexpr int labels_before =
        mp::mp_count<mp::mp_take_c<mp::mp_list<mp::mp_bool<Ports::is_label>...>, Input>, mp::mp_true>::value;

    strided values[input_count];
    strided gradients[input_count];  ///< one that is not given is computed, and not stored
    row_rules<label_count> rules;
    strided losses;  ///< takes the rows' losses, which are otherwise added up

    float numbers[Numbers + 1];         ///< those written in the formula, and the batch's width
    const float* scalars[Scalars + 1];  ///< the parameters after those, which earlier kernels have left
    bool in_place;                      ///< whether a gradient overwrites its input
    unsigned width;
    unsigned begin, end;

    XLOSS_DEVICE float parameter(int number) const {
        constexpr int known = Numbers + 1;
        return Scalars == 0 || number < known ? numbers[number] : *scalars[number - known];
    }

    /// Calls `f(index<Input>{}, port)` for each input.
    template <class F>
    static XLOSS_DEVICE void each_port(F&& f) {
        each(all_inputs{}, [&]<int Input>(index<Input> input) { f(input, port_at<Input>{}); });
    }
};

/// A row's weight, and its inputs that have one number a row.
template <class Operands>
class row_arguments : public row_weight<Operands::label_count> {
    using base = row_weight<Operands::label_count>;

public:
    XLOSS_DEVICE void load(const Operands& call, unsigned row) {
        base::load(call.rules, row, row < call.end);
        call.each_port([&]<int Input, class Port>(index<Input>, Port) {
            if constexpr (is_number<Port>) bits_[Input] = row < call.end ? call.values[Input].bits(row) : 0;
        });
    }

    template <class Report>
    XLOSS_DEVICE void weigh(const Operands& call, unsigned row, Report report) {
        base::weigh(call.rules, row, report);
        call.each_port([&]<int Input, class Port>(index<Input>, Port) {
            if constexpr (is_number<Port>) numbers[Input] = call.values[Input].format.to_float(bits_[Input]);
            if constexpr (Port::is_label)
                numbers[Input] = base::label(Operands::template labels_before<Input>);
        });
    }

    float numbers[Operands::input_count];

private:
    template <class Port>
    static constexpr bool is_number = Port::is_read && !Port::per_element && !Port::is_label;

    std::uint64_t bits_[Operands::input_count];
};

}  // namespace xloss::detail::gpu
