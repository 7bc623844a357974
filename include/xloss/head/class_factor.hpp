#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <xloss/head/live_rows.hpp>
#include <xloss/head/matrix.hpp>

namespace xloss::detail::XLOSS_ISA {

/// Some rows of an array, if a matrix library can take them where they lie.
template <class T>
std::optional<blas_matrix<T>> matrix_in_place(const array_argument& a, std::size_t first, std::size_t count) {
    const strided_rows& rows = a.rows;
    if (a.type != dtype_of<T> || rows.data == nullptr || count == 0 || rows.in_run(first, count) != count)
        return std::nullopt;
    return blas_matrix<T>::at(static_cast<T*>(rows.row(first)), count, rows.width, rows.stride,
                              rows.columns.stride);
}

/// A factor that has a row for each class: the weights, the candidates, or the bias as one column. It gives
/// its rows to the products as `T`, and has a matrix of `T` in which they add up its gradient. Both are the
/// caller's own arrays where the library can take those.
template <class T>
class class_factor {
public:
    /// Every one of the `holders` has all the rows, and their gradients are added. `gradient` may be null.
    class_factor(array_argument& values, array_argument* gradient, const communicator& holders)
        : class_factor(values, gradient, holders, live_rows(0, values.shape()[0])) {
        classes_ = own_rows_;
        stored_ = matrix_in_place<T>(values, 0, classes_);
        if (gradient != nullptr && holders.count() == 1) sums_ = matrix_in_place<T>(*gradient, 0, classes_);
        adds_ = sums_ && gradient->is == role::add_grad;
        if (!sums_) make_sums();
    }

    /// A collective. The classes are the `kept` rows of all `owners`, and owner r has those from `starts[r]`.
    /// Rows of zeros make them up to `least`.
    class_factor(array_argument& values, array_argument* gradient, const communicator& owners, live_rows kept,
                 std::vector<std::size_t> starts, std::size_t least)
        : class_factor(values, gradient, owners, std::move(kept)) {
        classes_ = std::max(starts.back(), least);
        offsets_ = std::move(starts);
        for (std::size_t& each : offsets_) each *= depth_;
        gathered_ = allocate();
        kept_.gather(values, 0, own_rows_, gathered_.get() + offsets_[owners.index()]);
        owners.all_gather(std::span(gathered_.get(), offsets_.back()), offsets_);
        std::fill(gathered_.get() + offsets_.back(), gathered_.get() + classes_ * depth_, T{0});
        stored_ = blas_matrix<T>::dense(gathered_.get(), classes_, depth_);
        make_sums();
    }

    std::size_t classes() const { return classes_; }
    std::size_t depth() const { return depth_; }
    bool is_bias() const { return values_->part == head_part::bias; }
    bool is_converted() const { return !stored_; }

    /// Some of its rows. If it `is_converted`, they lie in `spare`.
    blas_matrix<T> rows(std::size_t first, std::size_t count, T* spare) const {
        if (stored_) return stored_->some_rows(first, count);
        kept_.gather(*values_, first, first + count, spare);
        return blas_matrix<T>::dense(spare, count, depth_);
    }

    /// Where its gradient is added up, if that is wanted. Unless it `adds`, the first product overwrites it.
    const std::optional<blas_matrix<T>>& sums() const { return sums_; }
    bool adds() const { return adds_; }

    /// A collective, after the products. It gives the caller the gradient.
    void finish() const {
        if (!accumulated_) return;
        const std::span all(accumulated_.get(), offsets_.empty() ? classes_ * depth_ : offsets_.back());
        if (peers_->count() > 1)
            offsets_.empty() ? peers_->sum_each(all, "a head's gradient")
                             : peers_->reduce_scatter(all, offsets_);
        kept_.scatter(*gradient_, 0, own_rows_,
                      all.data() + (offsets_.empty() ? 0 : offsets_[peers_->index()]));
    }

private:
    class_factor(array_argument& values, array_argument* gradient, const communicator& peers, live_rows kept)
        : values_(&values),
          gradient_(gradient),
          peers_(&peers),
          kept_(std::move(kept)),
          own_rows_(values.shape()[0]),
          depth_(is_bias() ? 1 : values.shape()[1]) {
        values.rows = values.as_rows(axes_from(1), depth_);
        if (gradient != nullptr) gradient->rows = gradient->as_rows(axes_from(1), depth_);
    }

    std::unique_ptr<T[]> allocate() const {
        const std::size_t size = shape{classes_, depth_}.count();
        std::unique_ptr<T[]> memory(new T[size + live_rows::slack]);
        std::fill_n(memory.get() + size, live_rows::slack, T{0});
        return memory;
    }

    void make_sums() {
        if (gradient_ == nullptr) return;
        accumulated_ = allocate();
        sums_ = blas_matrix<T>::dense(accumulated_.get(), classes_, depth_);
    }

    const array_argument *values_, *gradient_;
    const communicator* peers_;
    live_rows kept_;
    std::size_t own_rows_, depth_, classes_ = 0;
    std::vector<std::size_t> offsets_;  // of each owner's elements, if it is gathered
    std::unique_ptr<T[]> gathered_, accumulated_;
    std::optional<blas_matrix<T>> stored_, sums_;
    bool adds_ = false;
};

/// A product, and the gradients of its factors that are wanted.
template <class T>
struct product {
    array_argument *hidden, *hidden_gradient;
    std::vector<class_factor<T>> factors;  ///< the second array, and then any bias

    std::size_t classes() const { return factors[0].classes(); }
    std::size_t depth() const { return factors[0].depth(); }
};

}  // namespace xloss::detail::XLOSS_ISA
