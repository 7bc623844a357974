// The planner is a constexpr function, so it also runs at run time. Random formulas are planned here, and the
// driver runs their sweeps through the interpreter. So a formula costs no compile time.

#include <array>
#include <cmath>
#include <memory>
#include <numeric>
#include <string>

#include "catch.hpp"
#include "cpu/packed_batch.hpp"
#include "interpret.hpp"

using namespace axes_test;

namespace {

namespace engine = xl::detail;
namespace mp = boost::mp11;
using engine::grain;

// ---- The reference: forward-mode differentiation of a formula as it is written

/// A value and its derivative along one direction.
struct dual {
    double value = 0, slope = 0;

    dual operator+(const dual& b) const { return {value + b.value, slope + b.slope}; }
    dual operator*(const dual& b) const { return {value * b.value, slope * b.value + value * b.slope}; }
    dual chain(double result, double derivative) const { return {result, derivative * slope}; }
};
using duals = std::vector<dual>;

dual sum_of(const duals& terms) { return std::accumulate(terms.begin(), terms.end(), dual{}); }
dual mean_of(const duals& terms) { return sum_of(terms) * dual{1 / static_cast<double>(terms.size())}; }

dual max_of(const duals& terms) {
    duals ties;
    for (const dual& x : terms) {
        if (!ties.empty() && x.value > ties[0].value) ties.clear();
        if (ties.empty() || x.value == ties[0].value) ties.push_back(x);
    }
    return {ties[0].value, mean_of(ties).slope};
}

dual logsumexp_of(const duals& terms) {
    const double shift = max_of(terms).value;
    dual total;
    for (const dual& x : terms) total = total + x.chain(std::exp(x.value - shift), std::exp(x.value - shift));
    return total.chain(shift + std::log(total.value), 1 / total.value);
}

/// What an operation works along.
enum class axis { none, columns, label, group, batch, groups };

struct operation {
    const char* name;
    axis along;
    std::size_t arity;
    dual (*reference)(const duals&);  ///< of its arguments, or of the terms along its axis
    engine::subformula (*lower)(engine::lowering&, const engine::subformula*);
};

struct term {
    const operation* applies = nullptr;  ///< none for an input
    int input = 0;
    bool has_columns = false;
    grain rows = grain::row;
    std::vector<term> args{};
};

using inputs =
    mp::mp_transform<mp::mp_first,
                     mp::mp_transform<std::remove_const_t,
                                      mp::mp_list<decltype(logits), decltype(of_row), decltype(of_group),
                                                  decltype(of_column), decltype(of_call), decltype(label)>>>;
using roles = engine::input_roles<inputs, mp::mp_pop_back<inputs>>;
constexpr int label_input = 5;

/// Holds every value once for each live row and column, whatever it varies by.
class reference {
public:
    reference(const packed_batch<double>& batch, const real_inputs<double>& direction)
        : batch_(batch), direction_(direction) {
        for (std::size_t group = 0; group < batch.groups(); ++group) {
            bool is_first = true;
            for (std::size_t row = batch.starts[group]; row < batch.starts[group + 1]; ++row) {
                if (batch.live[row] != 0) live_.push_back({row, group, std::exchange(is_first, false)});
            }
        }
    }

    dual weighted_mean(const term& root) const {
        const std::vector<duals> values = of(root);
        dual total;
        double weights = 0;
        for (std::size_t i = 0; i < live_.size(); ++i) {
            if (batch_.weighs_groups && !live_[i].is_first) continue;
            const double w = batch_.weights[batch_.weighs_groups ? live_[i].group : live_[i].row];
            total = total + values[i][0] * dual{w};
            weights += w;
        }
        return total * dual{1 / weights};
    }

private:
    struct live_row {
        std::size_t row, group;
        bool is_first;  ///< of its group
    };

    dual input(int number, const live_row& where, std::size_t column) const {
        const auto read = [&](const real_inputs<double>& from) {
            return std::array{from.elements[where.row * batch_.width + column], from.rows[where.row],
                              from.groups[where.group], from.columns[column],
                              from.scalar[0]}[static_cast<std::size_t>(number)];
        };
        return {read(batch_.values), read(direction_)};
    }

    std::vector<duals> of(const term& t) const {
        std::vector<std::vector<duals>> args;
        for (const term& arg : t.args) args.push_back(of(arg));
        std::vector<duals> result(live_.size());
        for (std::size_t i = 0; i < live_.size(); ++i) {
            for (std::size_t column = 0; column < batch_.width; ++column) {
                result[i].push_back(t.applies
                                        ? t.applies->reference(terms_for(t.applies->along, args, i, column))
                                        : input(t.input, live_[i], column));
            }
        }
        return result;
    }

    duals terms_for(axis along, const std::vector<std::vector<duals>>& args, std::size_t i,
                    std::size_t column) const {
        if (along == axis::columns) return args[0][i];
        if (along == axis::label) return {args[0][i][static_cast<std::size_t>(batch_.labels[live_[i].row])]};
        duals terms;
        for (std::size_t k = 0; along == axis::none && k < args.size(); ++k)
            terms.push_back(args[k][i][column]);
        for (std::size_t k = 0; along != axis::none && k < live_.size(); ++k) {
            if (along == axis::group ? live_[k].group == live_[i].group
                                     : along == axis::batch || live_[k].is_first)
                terms.push_back(args[0][k][column]);
        }
        return terms;
    }

    const packed_batch<double>& batch_;
    const real_inputs<double>& direction_;
    std::vector<live_row> live_;
};

// ---- Random formulas

template <std::size_t Index, grain Rows = grain::row>
constexpr xl::node<engine::slot<Index, engine::level::element, kind::real, Rows>> slot{};
constexpr auto u = slot<0>;
constexpr auto v = slot<1>;
constexpr auto w = slot<2>;
constexpr auto by_group = slot<0, grain::group>;

#define OPERATION(formula, along, arity, ...)                                       \
    operation {                                                                     \
#formula, axis::along, arity, [](const duals& x) -> dual { return __VA_ARGS__; }, \
            [](engine::lowering& state, const engine::subformula* args) {            \
                return engine::expand<engine::taping::once>(state, formula, args);                   \
            } \
    }

const operation operations[] = {
    OPERATION(u + v, none, 2, x[0] + x[1]),
    OPERATION(u - v, none, 2, x[0] + x[1] * dual{-1}),
    OPERATION(u* v, none, 2, x[0] * x[1]),
    OPERATION(tanh(u) * v, none, 2,
              x[0].chain(std::tanh(x[0].value), std::pow(std::cosh(x[0].value), -2)) * x[1]),
    OPERATION(softplus(u), none, 1, logsumexp_of({x[0], dual{}})),
    OPERATION(u + stop_gradient(v), none, 2, x[0] + dual{x[1].value}),
    OPERATION(where(u > 0, v, w), none, 3, x[x[0].value > 0 ? 1 : 2]),
    OPERATION(sum(u), columns, 1, sum_of(x)),
    OPERATION(mean(u), columns, 1, mean_of(x)),
    OPERATION(max(u), columns, 1, max_of(x)),
    OPERATION(logsumexp(u), columns, 1, logsumexp_of(x)),
    OPERATION(xl::column<0>(u), columns, 1, x[0]),
    OPERATION(at(u, label), label, 1, x[0]),
    OPERATION(group_sum(u), group, 1, sum_of(x)),
    OPERATION(group_mean(u), group, 1, mean_of(x)),
    OPERATION(group_max(u), group, 1, max_of(x)),
    OPERATION(group_logsumexp(u), group, 1, logsumexp_of(x)),
    OPERATION(batch_sum(u), batch, 1, sum_of(x)),
    OPERATION(batch_mean(u), batch, 1, mean_of(x)),
    OPERATION(batch_max(u), batch, 1, max_of(x)),
    OPERATION(batch_logsumexp(u), batch, 1, logsumexp_of(x)),
    OPERATION(batch_sum(by_group), groups, 1, sum_of(x)),
    OPERATION(batch_mean(by_group), groups, 1, mean_of(x)),
    OPERATION(batch_max(by_group), groups, 1, max_of(x)),
    OPERATION(batch_logsumexp(by_group), groups, 1, logsumexp_of(x)),
};

#undef OPERATION

/// Draws terms that have columns or not, at a given grain. Some repeat an earlier one.
class generator {
public:
    explicit generator(unsigned seed) : random_(seed), has_statistics_(seed % 3 != 0) {}

    term root() { return draw(false, static_cast<grain>(3 - random_() % (has_statistics_ ? 3 : 2)), 4); }

private:
    /// No input has a number for each group and column.
    static term input_of(bool has_columns, grain rows) {
        int i = 0;
        while (roles::inputs[i].per_element != has_columns ||
               engine::grain_of(roles::inputs[i].holds) != rows)
            ++i;
        return {nullptr, i, has_columns, rows};
    }

    term draw(bool has_columns, grain rows, int depth) {
        for (const term& old : drawn_) {
            if (old.has_columns == has_columns && old.rows == rows && random_() % 6 == 0) return old;
        }
        if (depth <= 0 && !(has_columns && rows == grain::group)) return input_of(has_columns, rows);
        term result{nullptr, 0, has_columns, rows};
        while (result.args.empty()) {
            result.applies = &operations[random_() % std::size(operations)];
            draw_arguments(result, depth - 1);
        }
        return drawn_.emplace_back(result);
    }

    /// It draws none if the operation cannot give this form.
    void draw_arguments(term& t, int depth) {
        const axis along = t.applies->along;
        if (along == axis::none && depth >= 0) {
            // A condition reads an input, so that no rounding decides it.
            const std::size_t finest = random_() % t.applies->arity;
            for (std::size_t k = 0; k < t.applies->arity; ++k) {
                const bool columns = t.has_columns && (k == finest || random_() % 2 == 0);
                const grain rows = k == finest ? t.rows : grain_up_to(t.rows);
                const bool is_condition = t.applies->arity == 3 && k == 0;
                t.args.push_back(is_condition ? input_of(columns && rows != grain::group, rows)
                                              : draw(columns, rows, depth - static_cast<int>(random_() % 2)));
            }
            const auto has_columns = [](const term& arg) { return arg.has_columns; };
            if (t.has_columns && std::none_of(t.args.begin(), t.args.end(), has_columns)) t.args.clear();
        } else if (along == axis::columns && !t.has_columns) {
            t.args.push_back(draw(true, t.rows, depth));
        } else if (along == axis::label && !t.has_columns && t.rows == grain::row) {
            t.args.push_back(draw(true, grain_up_to(grain::row), depth));
        } else if ((along == axis::group && t.rows == grain::group) ||
                   (along >= axis::batch && t.rows == grain::batch && has_statistics_)) {
            t.args.push_back(draw(t.has_columns, along == axis::groups ? grain::group : grain::row, depth));
        }
    }

    grain grain_up_to(grain finest) {
        return static_cast<grain>(1 + random_() % static_cast<unsigned>(finest));
    }

    std::mt19937 random_;
    bool has_statistics_;
    std::vector<term> drawn_;
};

std::string text_of(const term& t) {
    std::string text = t.applies ? t.applies->name : roles::inputs[t.input].name;
    for (const term& arg : t.args) text += " {" + text_of(arg) + '}';
    return text;
}

bool works_along(const term& t, axis along) {
    return (t.applies && t.applies->along == along) ||
           std::any_of(t.args.begin(), t.args.end(),
                       [&](const term& arg) { return works_along(arg, along); });
}

// ---- A formula that is planned at run time

// A lowering function and a kernel are plain function pointers, so they find their formula here.
const term* planned_root = nullptr;
std::vector<engine::sweep_program> programs;

engine::subformula lower(engine::lowering& state, const term& t) {
    if (!t.applies) return state.inputs[t.input].lowered;
    engine::subformula args[3];
    for (std::size_t k = 0; k < t.args.size(); ++k) args[k] = lower(state, t.args[k]);
    return t.applies->lower(state, args);
}

engine::bad_element interpret(const engine::program& p, const engine::chunk<double>& rows) {
    const auto ports = static_cast<std::size_t>(p.input_count);
    for (std::size_t row = 0; row < rows.rows; ++row) {
        const auto row_of = [&](engine::operand all) {
            return static_cast<double*>(all.from_row(row, 8).data);
        };
        const auto width_of = [&](std::size_t port) { return p.per_element[port] ? rows.width : 1; };

        // The inputs are copied, since a gradient may overwrite one.
        std::vector<std::vector<double>> copies(ports);
        for (std::size_t port = 0; port < ports; ++port) {
            if (const double* const first = row_of(rows.inputs[port]))
                copies[port].assign(first, first + width_of(port));
        }
        const std::vector<std::span<const double>> spans(copies.begin(), copies.end());
        const double factor = rows.weights[row];
        harness::interpreter<double> result(p.code, rows.parameters, spans, rows.width, factor * rows.scale);
        if (p.value != engine::none) rows.values[row] = factor == 0 ? 0 : factor * result(p.value, 0);
        for (std::size_t port = 0; port < ports; ++port) {
            for (std::size_t column = 0; p.gradients[port] != engine::none && column < width_of(port);
                 ++column)
                row_of(rows.gradients[port])[column] = factor == 0 ? 0 : result(p.gradients[port], column);
        }
    }
    return {};
}

constexpr auto interpreters = []<std::size_t... N>(std::index_sequence<N...>) {
    return std::array<engine::kernel_function<double>, sizeof...(N)>{
        [](const engine::chunk<double>& rows) { return interpret(programs[N].code, rows); }...};
}
(std::make_index_sequence<2 * engine::sweep_planner::max_sweeps>{});

/// What an `any_loss` holds. One may exist at a time.
class planned_formula final : public engine::erased_kernels {
public:
    explicit planned_formula(const term& root) {
        engine::form whole{
            .rows = root.rows,
            .reduces_groups = works_along(root, axis::group),
            .reduces_batch = works_along(root, axis::batch) || works_along(root, axis::groups)};
        signature_ = {engine::names_of<inputs>, whole};
        planned_root = &root;
        programs.clear();
        programs.reserve(interpreters.size());
        gradients_.plan(whole, false);
        if (whole.reduces_batch) statistics_.plan(whole, true);
    }

    const engine::signature& formula() const override { return signature_; }

    void run(engine::call& c) const override {
        engine::run_on_cpu<engine::divisor::weight, elements>(c, kernels_of(gradients_), nullptr);
    }

    engine::row_count count(engine::call& c) const override {
        const engine::row_count counted =
            engine::count_on_cpu<engine::sweep_kernels<double>, elements>(c, signature_);
        if (signature_.whole.reduces_batch)
            kernels_of(statistics_).add_statistics(c, engine::converter_for<double, elements>, nullptr);
        return counted;
    }

private:
    using elements = mp::mp_list<double, int, std::size_t>;
    using real_port = engine::port<double, double>;

    struct sweeps {
        engine::plan shared;
        std::vector<engine::sweep_kernel<double>> kernels;

        void plan(engine::form whole, bool statistics_alone) {
            const auto planner = std::make_unique<engine::sweep_planner>(
                [](engine::lowering& state, engine::scope&) { return lower(state, *planned_root); }, whole,
                roles::inputs, roles::input_count, 0, statistics_alone ? 0 : (1U << label_input) - 1,
                statistics_alone, true);
            shared = planner->shared;
            for (int i = 0; i < planner->sweep_count; ++i) {
                const auto kernel = interpreters.at(programs.size());
                kernels.push_back({programs.emplace_back(planner->extract(i)).ports, kernel});
            }
        }
    };

    engine::sweep_kernels<double> kernels_of(const sweeps& planned) const {
        return {
            signature_,
            engine::port_types<real_port, real_port, real_port, real_port, real_port, engine::port<double>>,
            planned.shared, planned.kernels, nullptr};
    }

    engine::signature signature_;
    sweeps gradients_, statistics_;
};

/// What `any_loss` asks of a loss.
struct planned_loss {
    using reduction_type = SUM_OVER_GLOBAL_WEIGHT;
    using strategy_type = mirrored;

    const term& root;

    const term& row_formula() const { return root; }
    std::shared_ptr<const engine::erased_kernels> kernel_table() const {
        return std::make_shared<planned_formula>(root);
    }
};

TEST_CASE("random formulas over all three axes have the right value and gradients, on any split",
          "[program]") {
    mirrored one{1}, three{3};
    for (unsigned seed = 0; seed < 400; ++seed) {
        const term root = generator(seed).root();
        const std::vector<std::size_t> lengths{3, 2, 0, 1, 4};
        packed_batch<double> batch(lengths, 1 + seed % 4, root.rows == grain::group, seed % 5 != 0, seed);
        CAPTURE(seed, text_of(root));
        const xl::any_loss loss = planned_loss{root};
        real_inputs<double> gradients = batch.values;
        const double value = batch.differentiate(loss, one, gradients);

        // A direction moves the dead rows too, which must then change nothing.
        real_inputs<double> moves = packed_batch<double>(lengths, batch.width, false, false, ~seed).values;
        moves.groups[2] = 1;  // the group with no rows
        for (const auto member : real_inputs<double>::each) {
            real_inputs<double> direction = moves;
            for (const auto other : real_inputs<double>::each) {
                if (other != member) (direction.*other).assign((moves.*other).size(), 0);
            }
            const dual expected = reference(batch, direction).weighted_mean(root);
            const double slope = std::inner_product((moves.*member).begin(), (moves.*member).end(),
                                                    (gradients.*member).begin(), 0.0);
            REQUIRE(value == Approx(expected.value).epsilon(1e-11).scale(1));
            REQUIRE(slope == Approx(expected.slope).epsilon(1e-10).scale(1 + std::abs(value)));
        }

        packed_batch<double> in_place = batch;
        REQUIRE(in_place.differentiate(loss, three, in_place.values) == value);
        REQUIRE(in_place.values == gradients);

        const std::size_t cut = seed % 6;
        packed_batch<double> first = batch.part(0, cut), second = batch.part(cut, 5);
        const auto step = loss.count(one, [&](auto add) {
            first.pass_to(add);
            second.pass_to(add);
        });
        REQUIRE(step.reduce(first.differentiate(loss, step, first.values) +
                            second.differentiate(loss, step, second.values)) == value);
        REQUIRE(first.values.has_examples_of(batch.part_of(gradients, 0, cut)));
        REQUIRE(second.values.has_examples_of(batch.part_of(gradients, cut, 5)));
    }
}

}  // namespace
