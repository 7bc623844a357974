// The losses that compare.py times, behind a C interface.

#include <cstddef>
#include <cstdint>

#include <xloss/cuda.hpp>

namespace xl = xloss;
using xl::label, xl::logits, xl::pred, xl::truth, xl::cuda::on;

/// Arrays in device memory. A loss uses those that it needs.
struct batch {
    std::size_t rows, width;
    const void* scores;
    const void* targets;
    const std::int64_t* labels;
    void* gradient;
};

namespace {

constexpr xl::input<"teacher", xl::kind::logits> teacher;

template <class T>
struct views {
    explicit views(const batch& b)
        : scores(static_cast<const T*>(b.scores), {b.rows, b.width}),
          targets(static_cast<const T*>(b.targets), {b.rows, b.width}),
          labels(b.labels, {b.rows}),
          gradient(static_cast<T*>(b.gradient), {b.rows, b.width}) {}

    xl::cuda::view<const T> scores, targets;
    xl::cuda::view<const std::int64_t> labels;
    xl::cuda::view<T> gradient;
};

template <class T>
auto crossentropy(views<T> v, xl::cuda::queue& queue) {
    const auto loss = xl::make_loss(sparse_categorical_crossentropy(label, logits));
    return loss(label = v.labels, logits = v.scores, grad(logits) = v.gradient, on = queue);
}

template <class T>
auto binary(views<T> v, xl::cuda::queue& queue) {
    const auto loss = xl::make_loss(binary_crossentropy(truth, logits));
    return loss(truth = v.targets, logits = v.scores, grad(logits) = v.gradient, on = queue);
}

template <class T>
auto relative(views<T> v, xl::cuda::queue& queue) {
    const auto loss = xl::make_loss(relative_mean_squared_error(truth, pred, 1e-5));
    return loss(truth = v.targets, pred = v.scores, grad(pred) = v.gradient, on = queue);
}

template <class T>
auto distillation(views<T> v, xl::cuda::queue& queue) {
    const auto loss = xl::make_loss(0.5 * sparse_categorical_crossentropy(label, logits) +
                                    2.0 * kl_divergence(softmax(teacher / 2.0), softmax(logits / 2.0)));
    return loss(label = v.labels, logits = v.scores, teacher = v.targets, grad(logits) = v.gradient,
                on = queue);
}

}  // namespace

extern "C" xl::cuda::queue* make_queue(cudaStream_t stream) { return new xl::cuda::queue(stream); }

// Each enqueues the value and the gradient. With `read`, it also waits and returns the value.
#define EXPORT(name, type, T)                                                            \
    extern "C" double name##_##type(const batch* b, xl::cuda::queue* queue, bool read) { \
        const auto result = name(views<T>(*b), *queue);                                  \
        return read ? result.get() : 0;                                                  \
    }

EXPORT(crossentropy, float32, float)
EXPORT(crossentropy, bfloat16, xl::bfloat16)
EXPORT(binary, float32, float)
EXPORT(binary, bfloat16, xl::bfloat16)
EXPORT(relative, float32, float)
EXPORT(distillation, float32, float)
EXPORT(distillation, bfloat16, xl::bfloat16)
