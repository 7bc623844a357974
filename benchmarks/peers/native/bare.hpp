#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "modes.hpp"

namespace peers::modes {

/// The kernel alone: every row has weight 1, the labels are converted beforehand, and nothing adds the
/// rows' values.
template <class T, class F, class... Scores>
double bare(const subject<F, Scores...>& of, problem& p) {
    using namespace xl::detail;
    row_buffer<T> ones, values;
    std::ranges::fill(ones.data, T{1});
    std::vector<T> labels(p.labels ? p.rows + max_block_rows : 0);
    if (p.labels) std::copy_n(p.labels, p.rows, labels.begin());

    const auto from_row = [&](void* data, std::size_t first) {
        return operand{data, static_cast<std::ptrdiff_t>(p.width)}.from_row(first, sizeof(T));
    };
    const auto input = [&]<class Input>(Input, std::size_t first) {
        if constexpr (is_label<Input>) {
            return operand{labels.data() + first, 1};
        } else {
            return from_row(array_of<T, Input, Scores...>(p).data(), first);
        }
    };
    const auto gradient = [&]<class Input>(Input, std::size_t first) {
        constexpr std::size_t i = score_index<Input, Scores...>;
        return i < sizeof...(Scores) ? from_row(p.gradients[i], first) : operand{};
    };
    const auto run = [&]<class... Inputs>(mp::mp_list<Inputs...>, std::size_t first, std::size_t count) {
        const operand inputs[] = {input(Inputs{}, first)...}, gradients[] = {gradient(Inputs{}, first)...};
        run_kernel<compiled<F, mp::mp_list<Scores...>>, T,
                   port<T, mp::mp_if<mp::mp_contains<mp::mp_list<Scores...>, Inputs>, T, void>>...>(
            {count, p.width, of.formula.numbers.data(), inputs, gradients, ones.data,
             /*unweighted=*/true, 1 / static_cast<T>(p.rows), values.data});
    };
    return time_calls(p, [&] {
        each_chunk(0, p.rows, chunk_rows,
                   [&](std::size_t first, std::size_t count) { run(inputs_of<F>{}, first, count); });
        return 0.0;
    });
}

}  // namespace peers::modes
