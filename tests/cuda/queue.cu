#include <cfenv>
#include <cmath>
#include <cstdint>
#include <future>

#include "allocations.hpp"
#include "catch.hpp"
#include "device_array.hpp"

// What a call enqueues, and what reading its result reports.

namespace xl = xloss;
using Catch::Contains;
using xl::label, xl::logits, xl::cuda::on, xl::strategy::mirrored;

namespace {

constexpr auto crossentropy = sparse_categorical_crossentropy(label, logits);
constexpr auto whole = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH>(crossentropy);
constexpr auto sharded = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(crossentropy);

template <class T>
void set(const device_array<T>& array, std::size_t i, T value) {
    REQUIRE(cudaMemcpy((*array).data() + i, &value, sizeof value, cudaMemcpyHostToDevice) == cudaSuccess);
}

struct batch {
    explicit batch(std::size_t width = 7)
        : scores({4, 5, width}, draw<float>(20 * width, -3, 3)),
          slopes({4, 5, width}, placement{3, 1}),
          factors({4, 5}, draw<float>(20, 1, 2)),
          by_class({width}, draw<float>(width, 1, 2)),
          classes({4, 5}, draw<std::int64_t>(20, 0, 7)) {}

    auto call(const auto& loss, auto&&... more) const {
        return loss(more..., label = *classes, logits = *scores, grad(logits) = *slopes,
                    xl::weight = *factors, xl::class_weight = *by_class, xl::ignore_label = -100);
    }

    device_array<float> scores, slopes, factors, by_class;
    device_array<std::int64_t> classes;
};

/// Captures `call` on a stream, in the mode that forbids allocating and waiting. Then checks that each launch
/// gives what a plain call does, while the divisor changes.
void check_graph(const batch& b, cudaStream_t stream, auto call) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    const auto result = call();
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&ready, graph) == cudaSuccess);

    xl::cuda::queue other;
    for (std::size_t launch = 0; launch < 3; ++launch) {
        set<std::int64_t>(b.classes, 6 * launch, -100);
        REQUIRE(cudaGraphLaunch(ready, stream) == cudaSuccess);
        const double value = result.get();
        const std::vector<float> slopes = b.slopes.read();
        CHECK(value == b.call(whole, on = other).get());
        CHECK(same_bits(slopes, b.slopes.read()));
    }
    cudaGraphExecDestroy(ready);
    cudaGraphDestroy(graph);
}

}  // namespace

TEST_CASE("a call is captured in a graph, on one stream or several") {
    for (const std::size_t width : {std::size_t{7}, size_for(1000, 100), size_for(20000, 2100)}) {
        CAPTURE(width);
        const batch b(width);
        mirrored replicas{3};
        std::vector<xl::cuda::queue> queues(3);
        check_graph(b, queues[0].stream(), [&] { return b.call(whole, on = queues[0]); });
        check_graph(b, queues[0].stream(), [&] { return b.call(sharded, replicas, on = queues); });
    }
}

TEST_CASE("a call allocates nothing on the host") {
    const batch b;
    xl::cuda::queue queue;
    b.call(whole, on = queue).get();
    const std::size_t before = allocations();
    b.call(whole, on = queue);
    CHECK(allocations() == before);
}

TEST_CASE("an error is reported when the result is read, and the queue stays usable") {
    for (const std::size_t width : {std::size_t{7}, size_for(1000, 100), size_for(50000, 2100)}) {
        CAPTURE(width);
        const batch b(width);
        xl::cuda::queue queue;
        const auto check_error = [&](const char* words) {
            const auto result = b.call(whole, on = queue);
            CHECK_THROWS_WITH(result.get(), Contains(words));
            CHECK_NOTHROW(b.slopes.read());
        };
        set<std::int64_t>(b.classes, 13, -9000000000000000001);
        check_error("label is -9000000000000000001 in row 13 (at [2, 3])");
        set<std::int64_t>(b.classes, 8, (std::int64_t{1} << 32) + 1);
        check_error("label is 4294967297 in row 8");
        set(b.factors, 8, 0.0f);
        set(b.factors, 13, 0.0f);
        CHECK(std::isfinite(b.call(whole, on = queue).get()));

        set(b.factors, 2, 3e38f);
        set<std::int64_t>(b.classes, 2, 1);
        set(b.by_class, 1, 2.0f);
        check_error("weight times class_weight is inf in row 2");
        set(b.factors, 2, -1.5f);
        check_error("weight is -1.5 in row 2");
        set(b.by_class, width - 1, NAN);
        check_error("class_weight is nan for class");
    }
}

TEST_CASE("an error on a replica names it") {
    const batch b;
    set<std::int64_t>(b.classes, 11, 7);
    mirrored replicas{2};
    std::vector<xl::cuda::queue> queues(2);
    const auto step = [&](auto& replica) {
        const auto mine = replica.shard(4);
        replica.reduce(sharded(replica, label = mine.of(*b.classes), logits = mine.of(*b.scores),
                               grad(logits) = mine.of(*b.slopes), xl::weight = mine.of(*b.factors),
                               xl::class_weight = *b.by_class, on = queues[replica.index()])
                           .get());
    };
    CHECK_THROWS_WITH(replicas.run(step), Contains("label is 7 in row 1 (at [0, 1]) of replica 1"));
}

TEST_CASE("the shares of a step that the host counted add, and those counted apart do not") {
    const batch b;
    set<std::int64_t>(b.classes, 3, -100);
    xl::cuda::queue queue;
    const double value = b.call(whole, on = queue).get();
    const std::vector<float> slopes = b.slopes.read();
    const auto part = [&](const auto& loss, auto& where, std::size_t index) {
        const xl::shard mine(4, index, 3);
        return loss(where, label = mine.of(*b.classes), logits = mine.of(*b.scores),
                    grad(logits) = mine.of(*b.slopes), xl::weight = mine.of(*b.factors),
                    xl::class_weight = *b.by_class, xl::ignore_label = -100, on = queue)
            .get();
    };

    const std::vector<std::int64_t> labels = b.classes.read();
    const auto step = whole.count(label = labels, xl::ignore_label = -100);
    xl::running_mean mean;
    CHECK(step.reduce(part(whole, step, 0) + part(whole, step, 1) + part(whole, step, 2), mean) == value);
    CHECK(same_bits(b.slopes.read(), slopes));
    CHECK(mean.count() == 19);

    const auto apart = [&](auto& replica) {
        static_cast<void>(part(sharded, replica, 1) + part(sharded, replica, 2));
    };
    CHECK_THROWS_WITH(mirrored{1}.run(apart), Contains("counted apart"));
}

TEST_CASE("a sum of weights is held to its step, and to what float can divide by") {
    const batch b;
    std::vector<xl::cuda::queue> queues;
    xl::cuda::queue& queue = queues.emplace_back(nullptr);
    const auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT>(crossentropy);
    const std::vector<std::int64_t> labels = b.classes.read();
    const std::vector<float> factors = b.factors.read(), by_class = b.by_class.read();
    const auto step = loss.count(label = xl::view{labels.data(), {4, 5}},
                                 xl::weight = xl::view{factors.data(), {4, 5}}, xl::class_weight = by_class);
    const xl::share share = b.call(loss, step, on = queue).get();
    CHECK(step.reduce(share) == Approx(b.call(loss, on = queue).get()));
    CHECK_THROWS_WITH(step.reduce(share + share), Contains("add each share once"));
    CHECK_THROWS_WITH(step.reduce(xl::share{}), Contains("cover 0 rows"));
    CHECK_THROWS_WITH(b.call(loss, on = queue, xl::grad_scale = 1e39), Contains("grad_scale is 1e+39"));

    for (std::size_t i = 0; i < factors.size(); ++i) set(b.factors, i, 1e-20f);
    CHECK_NOTHROW(b.call(loss, on = queue, xl::grad_scale = 1e19).get());
    CHECK_THROWS_WITH(b.call(loss, on = queue, xl::grad_scale = 1e21).get(),
                      Contains("grad_scale over the divisor"));

    for (std::size_t i = 0; i < factors.size(); ++i) set(b.factors, i, 1e-35f);
    CHECK_THROWS_WITH(b.call(loss, on = queue).get(), Contains("the weights add up to"));
}

TEST_CASE("reading a result neither depends on the floating-point environment nor changes it") {
    const batch b;
    set<std::int64_t>(b.classes, 3, -100);  // so that it divides by 19, and must round
    xl::cuda::queue queue;
    const auto result = b.call(whole, on = queue);
    const double nearest = result.get();
    for (const int mode : {FE_UPWARD, FE_DOWNWARD}) {
        std::fesetround(mode);
        std::feclearexcept(FE_ALL_EXCEPT);
        const double value = result.get();
        const int raised = std::fetestexcept(FE_ALL_EXCEPT), mode_after = std::fegetround();
        std::fesetround(FE_TONEAREST);
        CHECK(value == nearest);
        CHECK(raised == 0);
        CHECK(mode_after == mode);
    }
}

TEST_CASE("a framework that averages gets gradients scaled by its number of ranks") {
    using framework = xl::strategy::external<xl::strategy::averaged>;
    const batch b;
    xl::cuda::queue queue;
    b.call(whole, xl::global_batch = 20, on = queue).get();
    const std::vector<float> slopes = b.slopes.read();

    framework rank(0, 2, [](auto /*mine*/, auto /*all*/) { FAIL("a known divisor needs no collective"); });
    const auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, framework>(crossentropy);
    static_cast<void>(b.call(loss, rank, xl::global_batch = 40, on = queue).get());
    CHECK(same_bits(b.slopes.read(), slopes));
}

TEST_CASE("a queue holds one result, and queues may share a stream") {
    const batch a, b;
    xl::cuda::queue first, second(first.stream()), legacy(nullptr);
    const auto of_a = a.call(whole, on = first), of_b = b.call(whole, on = second);
    CHECK(of_a.get() == a.call(whole, on = legacy).get());
    CHECK(of_b.get() == b.call(whole, on = first).get());
    CHECK_THROWS_WITH(of_a.get(), Contains("a later call ran on its queue"));
}

TEST_CASE("wrong queues and layouts throw at once") {
    const batch b;
    mirrored replicas{2};
    std::vector<xl::cuda::queue> queues(3);
    CHECK_THROWS_WITH(b.call(sharded, replicas, on = queues), Contains("3 queues, but there are 2 replicas"));
    CHECK_THROWS_WITH(replicas.run([&](auto& replica) { b.call(sharded, replica, on = queues[0]); }),
                      Contains("the same queue"));

    const auto with = [&](xl::cuda::view<float> slopes) {
        whole(label = *b.classes, logits = *b.scores, grad(logits) = slopes, xl::weight = *b.factors,
              xl::class_weight = *b.by_class, on = queues[0]);
    };
    const xl::view cropped{(*b.scores).data(), {2, 2, 2, 3}, {50, 20, 4, 1}};
    CHECK_THROWS_WITH(
        whole(label = xl::cuda::view{(*b.classes).data(), {2, 2, 2}}, logits = xl::cuda::view(cropped),
              grad(logits) = xl::cuda::view(cropped), on = queues[0]),
        Contains("logits needs more than three strides"));
    CHECK_THROWS_WITH(with({(*b.scores).data() + 1, {4, 5, 7}}), Contains("shares memory"));
}

TEST_CASE("a queue on a thread's own default stream serves that thread alone") {
    const batch b;
    xl::cuda::queue mine{cudaStreamPerThread}, plain;
    const auto result = b.call(whole, on = mine);
    CHECK(result.get() == b.call(whole, on = plain).get());
    CHECK_THROWS_WITH(std::async(std::launch::async, [&] { return result.get(); }).get(),
                      Contains("the default stream of another thread"));
}

#ifdef XLOSS_EMULATED
TEST_CASE("replicas on several devices get peer access or an error, and touch no other device") {
    mirrored replicas{2};
    const auto queue_on = [](int device) {
        const xl::detail::gpu::device_scope current(device);
        return xl::cuda::queue();
    };
    const xl::detail::gpu::device_scope current(1);
    const batch b;
    const double alone = [&, queue = queue_on(1)]() mutable { return b.call(whole, on = queue).get(); }();
    const auto with_second_on = [&](int device) {
        xl::cuda::queue queues[] = {queue_on(1), queue_on(device)};
        emulator::selected_devices.clear();
        return b.call(sharded, replicas, on = queues).get();
    };
    CHECK(with_second_on(1) == alone);
    CHECK(emulator::selected_devices == std::set{1});
    CHECK(emulator::enabled_accesses.empty());
    CHECK(with_second_on(0) == alone);
    CHECK(emulator::enabled_accesses == std::set{std::pair{0, 1}});
    CHECK_THROWS_WITH(with_second_on(2),
                      Contains("device 2, which has no peer access to an array on device 1"));
}
#endif
