// Compiles the losses in the file XLOSS_CASES, which list_cases.py writes: with nvcc or the emulator for the
// device in float, and otherwise for the host in double.

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include <xloss/xloss.hpp>

#include "problem.hpp"

#if defined(XLOSS_DEVICE)
#include "device_array.hpp"
#endif

using namespace xloss;
using boost::mp11::mp_copy_if, boost::mp11::mp_list, boost::mp11::mp_remove_if;

namespace {

#if defined(XLOSS_DEVICE)
using real_type = float;

template <class T>
using buffer = device_array<T>;

solvers& registry() { return device_solvers(); }

double call(const auto& loss, strategy::mirrored& replicas, auto... args) {
    std::vector<xloss::cuda::queue> queues(replicas.size());
    const auto result = loss(replicas, args..., xloss::cuda::on = queues);
    if constexpr (std::is_void_v<decltype(result.get())>) {
        result.get();
        return 0;
    } else {
        return result.get();
    }
}
#else
using real_type = double;

template <class T>
struct buffer {
    buffer(const xloss::shape& lengths, const std::vector<T>& values) : shape(lengths), data(values) {}
    explicit buffer(const xloss::shape& lengths) : shape(lengths), data(lengths.count()) {}

    view<T> operator*() { return {data.data(), shape}; }
    std::vector<T> read() const { return data; }

    xloss::shape shape;
    std::vector<T> data;
};

solvers& registry() { return host_solvers(); }

double call(const auto& loss, strategy::mirrored& replicas, auto... args) {
    if constexpr (std::is_void_v<decltype(loss(replicas, args...))>) {
        loss(replicas, args...);
        return 0;
    } else {
        return loss(replicas, args...);
    }
}
#endif

/// A problem's arrays, on this side.
class arrays {
public:
    explicit arrays(const problem& p) : values(p.leading), problem_(p) {}

    auto reals(const std::string& key) { return place(reals_, key); }
    auto integers(const std::string& key) { return place(integers_, key); }
    auto gradient(const std::string& key) {
        return *gradients_.try_emplace(key, table_of(key).shape).first->second;
    }

    answer read(bool each_row, double value) const {
        const auto widened = [](const std::vector<real_type>& v) {
            return std::vector<double>(v.begin(), v.end());
        };
        answer found{each_row ? widened(values.read()) : std::vector{value}, {}};
        for (const auto& [key, slopes] : gradients_) found.gradients[key] = widened(slopes.read());
        return found;
    }

    buffer<real_type> values;

private:
    /// An input that only other formulas of the same kernel read is a half throughout.
    table table_of(const std::string& key) const {
        if (problem_.arrays.contains(key)) return problem_.arrays.at(key);
        xloss::shape lengths = problem_.leading;
        lengths.push_back(problem_.arrays.at("class_weight").data.size());
        return {lengths, std::vector(lengths.count(), 0.5)};
    }

    template <class T>
    auto place(std::map<std::string, buffer<T>>& among, const std::string& key)
        -> decltype(*std::declval<buffer<T>&>()) {
        const table from = table_of(key);
        return *among.try_emplace(key, from.shape, std::vector<T>(from.data.begin(), from.data.end()))
                    .first->second;
    }

    const problem& problem_;
    std::map<std::string, buffer<real_type>> reals_, gradients_;
    std::map<std::string, buffer<int>> integers_;
};

template <class Reduction, class F, class... Reals, class... Labels>
answer solve(const F& f, const problem& p, mp_list<Reals...> /*reals*/, mp_list<Labels...> /*labels*/) {
    arrays a(p);
    strategy::mirrored replicas{p.replicas};
    const auto with = [&](auto... more) {
        return call(make_loss<Reduction, strategy::mirrored>(f), replicas, weight = a.reals("weight"),
                    mask = a.integers("mask"), node<Reals>{} = a.reals(Reals::text)...,
                    grad(node<Reals>{}) = a.gradient(Reals::text)...,
                    node<Labels>{} = a.integers(Labels::text)..., more...);
    };
    const auto run = [&](auto... more) {
        if constexpr (sizeof...(Labels) == 0) {
            return with(more...);
        } else {
            return with(more..., ignore_label = p.ignore_label, class_weight = a.reals("class_weight"));
        }
    };
    if constexpr (std::is_same_v<Reduction, reduction::NONE>) {
        return a.read(true, run(out = *a.values));
    } else if constexpr (std::is_same_v<Reduction, reduction::SUM_OVER_GLOBAL_BATCH>) {
        return a.read(false, p.global_batch ? run(global_batch = *p.global_batch) : run());
    } else {
        return a.read(false, run());
    }
}

/// `formula_at(i)` is the formula that has the name `names[i]`.
template <class Reduction>
void enrol(std::initializer_list<const char*> names, auto formula_at) {
    using inputs = detail::inputs_of<decltype(formula_at(0))>;
    for (int index = 0; const char* name : names) {
        registry()[name] = [f = formula_at(index++)](const problem& p) {
            return solve<Reduction>(f, p, mp_remove_if<inputs, detail::is_label>{},
                                    mp_copy_if<inputs, detail::is_label>{});
        };
    }
}

bool enrol_all() {
    [[maybe_unused]] constexpr input<"anchor"> anchor;
    [[maybe_unused]] constexpr input<"fake"> fake;
    [[maybe_unused]] constexpr input<"first"> first;
    [[maybe_unused]] constexpr input<"negative"> negative;
    [[maybe_unused]] constexpr input<"positive"> positive;
    [[maybe_unused]] constexpr input<"real"> real;
    [[maybe_unused]] constexpr input<"scale", kind::row> scale;
    [[maybe_unused]] constexpr input<"second"> second;
    [[maybe_unused]] constexpr input<"teacher", kind::logits> teacher;
    [[maybe_unused]] constexpr input<"variance"> variance;
#include XLOSS_CASES
    return true;
}

[[maybe_unused]] const bool enrolled = enrol_all();

}  // namespace
