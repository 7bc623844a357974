#include "gan.hpp"

#include <cstddef>
#include <random>
#include <utility>

#include <xloss/estimator.hpp>

namespace gan {
namespace {

namespace xl = xloss;
using layers::matrix;

constexpr xl::input<"real"> real{};  ///< the critic's scores of the data
constexpr xl::input<"fake"> fake{};  ///< its scores of generated points
constexpr xl::input<"points"> points{};
constexpr xl::input<"saved"> saved{};

matrix normal_points(std::size_t count, xl::keyed_random& random) {
    std::normal_distribution<float> normal;
    matrix result(count, 2);
    for (Eigen::Index i = 0; i < result.size(); ++i) result.data()[i] = normal(random);
    return result;
}

/// Points about (3, -1), with a deviation of 0.5.
auto cloud(std::size_t examples) {
    return xl::dataset(
        examples, xl::global_batch_size(64), [](const xl::batch_part& part, xl::context& context) {
            matrix drawn =
                (0.5F * normal_points(part.size(), context.random)).rowwise() + Eigen::RowVector2f(3, -1);
            return xl::bundle(xl::features = std::move(drawn));
        });
}

struct model {
    layers::perceptron generator, critic;

    explicit model(xl::keyed_random random)
        : generator("generator/", 2, 32, 2, random), critic("critic/", 2, 32, 1, random) {}

    void variables(xl::variable_visitor& visit) {
        generator.variables(visit);
        critic.variables(visit);
    }

    struct activations {
        matrix noise, in_generator, on_real, on_fake;
    };

    auto forward(const auto& batch, xl::context& context) const {
        matrix noise = normal_points(context.part.size(), context.random);
        auto made = generator.forward(noise);
        auto on_real = critic.forward(batch[xl::features]), on_fake = critic.forward(made.output);
        return xl::bundle(real = std::move(on_real.output), fake = std::move(on_fake.output),
                          points = std::move(made.output),
                          saved = activations{std::move(noise), std::move(made.hidden),
                                              std::move(on_real.hidden), std::move(on_fake.hidden)});
    }

    /// Only the critic's loss reads `real`, which tells the phases apart at compile time.
    template <class Gradients>
    void backward(const auto& batch, const auto& outputs, const Gradients& of, model& gradient) const {
        const activations& inner = outputs[saved];
        if constexpr (Gradients::has(real)) {
            critic.add_gradient(batch[xl::features], inner.on_real, of[real], gradient.critic);
            critic.add_gradient(outputs[points], inner.on_fake, of[fake], gradient.critic);
        } else {
            const matrix of_points =
                critic.hidden.input_gradient(critic.hidden_gradient(inner.on_fake, of[fake]));
            generator.add_gradient(inner.noise, inner.in_generator, of_points, gradient.generator);
        }
    }
};

}  // namespace

matrix train_and_generate(int replica_count, const xl::run_config& config) {
    constexpr int steps = 2000, count = 6400;
    const auto adam = [](double rate) {
        return xl::adam{.learning_rate = xl::cosine_decay(rate, steps), .beta1 = 0.5, .beta2 = 0.9};
    };
    xl::strategy::mirrored replicas{replica_count};
    const xl::estimator estimator(replicas, model({/*seed=*/1}), config,
                                  xl::phase("critic", adam(0.03), xl::gan_hinge_discriminator(real, fake)),
                                  xl::phase("generator", adam(0.001), xl::gan_hinge_generator(fake)));
    estimator.train(cloud(count), {.max_steps = steps}, xl::save_on_signal());
    const xt::xarray<float> made = estimator.predict(cloud(count), points);
    return Eigen::Map<const matrix>(made.data(), count, 2);
}

}  // namespace gan
