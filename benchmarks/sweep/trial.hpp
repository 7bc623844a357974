#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include <xloss/xloss.hpp>

// One random case of the sweep: a loss, a shape, a layout and an element type.

namespace sweep {

namespace xl = xloss;
namespace mp = boost::mp11;

inline constexpr std::tuple formulas{xl::sparse_categorical_crossentropy(xl::label, xl::logits),
                                     xl::mean_squared_error(xl::truth, xl::logits),
                                     xl::relative_mean_squared_error(xl::truth, xl::logits)};
inline constexpr const char* formula_names[] = {"cross-entropy", "squared error", "relative error"};

using elements = mp::mp_list<float, xl::bfloat16, double>;
inline constexpr const char* element_names[] = {"float", "bfloat16", "double"};

enum class storage : std::uint8_t { row_major, padded, cut, channels_first, column_major, spaced };
inline constexpr const char* storage_names[] = {"row-major",      "padded rows",  "cut along time",
                                                "channels first", "column-major", "every second column"};

/// Arrays of the shape [entries, length, width].
struct trial {
    /// It has 100,000 to 4,000,000 elements, so that a call's fixed cost does not show.
    explicit trial(std::mt19937& random)
        : formula(random() % std::size(formula_names)),
          element(random() % std::size(element_names)),
          layout(static_cast<storage>(random() % std::size(storage_names))) {
        const auto log_uniform = [&](double least, double most) {
            return static_cast<std::size_t>(
                std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(random)));
        };
        width = log_uniform(2, random() % 2 == 0 ? 200 : 50000);
        const std::size_t rows = std::max<std::size_t>(log_uniform(1e5, 4e6) / width, 2);
        entries = random() % 3 == 0 ? 1 : log_uniform(1, static_cast<double>(rows));
        length = rows / entries;
        labels.resize(entries * length);
        for (std::int64_t& label : labels) label = static_cast<std::int64_t>(random() % width);
    }

    std::vector<std::size_t> strides() const {
        switch (layout) {
            case storage::padded: return {length * (width + 3), width + 3, 1};
            case storage::cut: return {(length + 1) * width, width, 1};
            case storage::channels_first: return {width * length, 1, length};
            case storage::column_major: return {1, entries, entries * length};
            case storage::spaced: return {2 * length * width, 2 * width, 2};
            default: return {length * width, width, 1};
        }
    }

    /// Memory for one array, with numbers from 0 to 4.
    template <class T>
    std::vector<T> numbers() const {
        const std::vector<std::size_t> step = strides();
        std::vector<T> memory((entries - 1) * step[0] + (length - 1) * step[1] + (width - 1) * step[2] + 1);
        std::minstd_rand random;
        for (T& x : memory) x = T(static_cast<float>(random() % 256) / 64);
        return memory;
    }

    template <class T>
    xl::view<T> view(std::vector<T>& memory) const {
        return {memory.data(), {entries, length, width}, strides()};
    }

    xl::view<const std::int64_t> label_view() const { return {labels.data(), {entries, length}}; }

    /// `f(formula, T{})`, for its formula and its element type.
    double visit(auto f) const {
        return mp::mp_with_index<std::size(formula_names)>(formula, [&](auto which) {
            return mp::mp_with_index<mp::mp_size<elements>>(element, [&](auto type) {
                return f(std::get<which>(formulas), mp::mp_at<elements, decltype(type)>{});
            });
        });
    }

    std::string text() const {
        std::ostringstream out;
        out << formula_names[formula] << ", " << entries << 'x' << length << 'x' << width << ", "
            << storage_names[static_cast<std::size_t>(layout)] << ", " << element_names[element];
        return out.str();
    }

    std::size_t formula, element;
    storage layout;
    std::size_t entries = 0, length = 0, width = 0;
    std::vector<std::int64_t> labels;
};

template <class F>
concept reads_labels = std::same_as<F, std::tuple_element_t<0, std::remove_const_t<decltype(formulas)>>>;

inline constexpr int repeats = 5;

/// The least of the intervals between its laps.
class stopwatch {
public:
    void lap() {
        const auto now = std::chrono::steady_clock::now();
        least_ = std::min(least_, std::chrono::duration<double>(now - last_).count());
        last_ = now;
    }

    double seconds() const { return least_; }

private:
    std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
    double least_ = std::numeric_limits<double>::infinity();
};

double best_seconds(auto call) {
    stopwatch watch;
    for (int i = 0; i < repeats; ++i, watch.lap()) call();
    return watch.seconds();
}

// The seconds of the value and the gradient through a front end. Each may first change the trial to one that
// it takes.
double through_estimator(trial& t);
double through_libtorch(trial& t);

}  // namespace sweep
