#include "run.hpp"

namespace harness {
namespace {

/// The rows [begin, end) of an array.
template <class T>
xloss::view<T> rows_of(T* data, xloss::shape whole, std::size_t begin, std::size_t end) {
    const std::size_t step = whole.count() / whole[0];
    whole[0] = end - begin;
    return {data + begin * step, whole};
}

/// Moves the rows of a matrix to another storage and back. It leaves any other array as it is.
template <class T>
class stored_matrix {
public:
    stored_matrix(T* data, const xloss::shape& whole, storage how)
        : data_(data), whole_(whole), is_moved_(how != storage::row_major && whole.rank() == 2) {
        if (!is_moved_) return;
        row_ = how == storage::column_major ? 1 : 2 * whole[1];
        column_ = how == storage::column_major ? whole[0] : 2;
        memory_.assign((how == storage::spaced ? 2 : 1) * whole.count(), unwritten);
        for (std::size_t i = 0; i < whole.count(); ++i) at(i) = data[i];
    }

    xloss::view<T> rows(std::size_t begin, std::size_t end) {
        if (!is_moved_) return rows_of(data_, whole_, begin, end);
        return {memory_.data() + begin * row_, {end - begin, whole_[1]}, {row_, column_}};
    }

    void move_back() {
        for (std::size_t i = 0; is_moved_ && i < whole_.count(); ++i) data_[i] = at(i);
    }

private:
    T& at(std::size_t i) { return memory_[i / whole_[1] * row_ + i % whole_[1] * column_]; }

    T* data_;
    xloss::shape whole_;
    bool is_moved_;
    std::size_t row_ = 0, column_ = 0;
    std::vector<T> memory_;
};

}  // namespace

template <class T>
outcome<T> run(const subject& s, batch<T> b, const plan& p) {
    const auto dense = std::find_if(s.inputs.begin(), s.inputs.end(), [](role r) { return r.per_element; });
    const xloss::shape elements = b.inputs[static_cast<std::size_t>(dense - s.inputs.begin())].shape;
    const xloss::shape leading = elements.first(std::max<std::size_t>(elements.rank() - 1, 1));
    b.weight.resize(b.rows(), 1);
    b.mask.resize(b.rows(), 1);
    b.class_weight.resize(elements.count() / leading.count(), 1);

    outcome<T> result{0, std::vector<T>(leading.count(), unwritten), b.inputs};
    std::vector<std::vector<int>> labels(s.inputs.size());
    std::vector<stored_matrix<T>> inputs, gradients;
    for (std::size_t i = 0; i < s.inputs.size(); ++i) {
        std::vector<T>& data = b.inputs[i].data;
        for (const T x : data) labels[i].push_back(s.inputs[i].is_label() ? static_cast<int>(x) : 0);
        data.insert(data.begin(), p.misalignment, unwritten);
        result.gradients[i].data = p.in_place ? data : std::vector<T>(data.size(), unwritten);
        inputs.emplace_back(data.data() + p.misalignment, b.inputs[i].shape, p.inputs);
        gradients.emplace_back(result.gradients[i].data.data() + p.misalignment, b.inputs[i].shape,
                               p.gradients);
    }

    const auto run_rows = [&](replica* on, std::size_t begin, std::size_t end) {
        call<T> c{p.how,
                  on,
                  {},
                  rows_of(b.weight.data(), {b.rows()}, begin, end),
                  {b.class_weight.data(), {b.class_weight.size()}},
                  rows_of(b.mask.data(), {b.rows()}, begin, end),
                  rows_of(result.rows.data(), leading, begin, end),
                  b.ignore_label,
                  b.global_batch};
        for (std::size_t i = 0; i < s.inputs.size(); ++i) {
            const auto gradient = gradients[i].rows(begin, end);
            c.inputs.push_back({s.inputs[i].name, p.in_place ? gradient : inputs[i].rows(begin, end),
                                rows_of(labels[i].data(), b.inputs[i].shape, begin, end), gradient});
        }
        return (p.with ? *p.with : s.full)(c);
    };

    static xloss::strategy::mirrored single{1};
    if (p.with != nullptr || p.how == reduce::one_device) {
        result.value = run_rows(nullptr, 0, b.rows());
    } else {
        (p.replicas ? *p.replicas : single).run([&](replica& on) {
            const auto even = on.shard(b.rows());
            const double value = p.cuts.empty() ? run_rows(&on, even.begin(), even.end())
                                                : run_rows(&on, p.cuts[on.index()], p.cuts[on.index() + 1]);
            if (on.index() + 1 == on.count()) result.value = value;
        });
    }

    for (std::size_t i = 0; i < s.inputs.size(); ++i) {
        gradients[i].move_back();
        std::vector<T>& data = result.gradients[i].data;
        data.erase(data.begin(), data.begin() + static_cast<std::ptrdiff_t>(p.misalignment));
        if (s.inputs[i].is_label()) std::fill(data.begin(), data.end(), T{0});
    }
    return result;
}

template outcome<float> run(const subject&, batch<float>, const plan&);
template outcome<double> run(const subject&, batch<double>, const plan&);

}  // namespace harness
