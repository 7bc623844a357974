// What a call asks of the thread that makes it: its stack, its floating-point environment and its lifetime.

#include <atomic>
#include <cfenv>
#include <functional>
#include <thread>

#include "harness/run.hpp"
#include "harness/sweep.hpp"
#include "stack.hpp"

using namespace harness;

namespace {

/// Makes subnormal operands and results 0, as a program that is linked with -ffast-math does.
void flush_to_zero() {
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
    asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{1} << 24));
#endif
}

/// All that a program can see of the floating-point environment.
auto environment() {
    const volatile float least = std::numeric_limits<float>::denorm_min();
    const std::tuple state{std::fetestexcept(FE_ALL_EXCEPT), std::fegetround(), fegetexcept()};
    std::fenv_t saved;
    std::feholdexcept(&saved);
    const volatile bool flushes = least + least == 0;
    std::fesetenv(&saved);
    return std::pair(state, bool{flushes});
}

const std::function<void()> changes[] = {
    [] { feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW); },
    [] { std::feraiseexcept(FE_DIVBYZERO); },
    [] { std::fesetround(FE_UPWARD); },
    [] { std::fesetround(FE_DOWNWARD); },
    flush_to_zero,
};

}  // namespace

#if !defined(XLOSS_SANITIZED)  // a sanitizer pads every frame
TEMPLATE_TEST_CASE("every formula runs in 64 KB of stack", "[kernel]", float, double) {
    each_subject({1, 10, 41}, [](const subject& s, std::size_t width, engine& random) {
        auto b = draw<TestType>(s, lane_rows, width, random);
        draw_weights(b, random);
        CHECK(stack_used_by([&] { run(s, b, {.how = reduce::global_weight}); }) < 60'000);
    });
}
#endif

TEMPLATE_TEST_CASE("a call neither sees nor changes the floating-point environment", "[kernel]", float,
                   double) {
    xloss::strategy::mirrored team{2};
    std::size_t turn = 0;
    each_subject({1, 10, 41}, [&](const subject& s, std::size_t width, engine& random) {
        auto b = draw<TestType>(s, 9, width, random);
        draw_weights(b, random);
        b.weight[0] = std::numeric_limits<TestType>::min() / 3;
        b.mask[0] = 1;
        for (const reduce how : {reduce::none, reduce::one_device, reduce::global_weight}) {
            const std::size_t change = turn++ % std::size(changes);
            CAPTURE(how, change);
            std::atomic<bool> is_kept = true;
            subject disturbed = s;
            std::get<std::function<double(const call<TestType>&)>>(disturbed.full.calls) =
                [&](const auto& c) {
                    std::fesetenv(FE_DFL_ENV);
                    changes[change]();
                    const auto before = environment();
                    const double value = s.full(c);
                    if (environment() != before) is_kept = false;
                    std::fesetenv(FE_DFL_ENV);
                    return value;
                };
            CHECK(same_outcome(run(disturbed, b, {.how = how, .replicas = &team}), run(s, b, {.how = how})));
            CHECK(is_kept);
        }
    });
}

TEST_CASE("counting, adding and reducing leave the floating-point environment alone", "[kernel]") {
    using namespace xloss;
    const auto loss = make_loss<reduction::SUM_OVER_GLOBAL_WEIGHT, strategy::mirrored>(sum(pred));
    const std::vector<double> x{0.1, 0.7, 1e-9};
    const auto under = [&](const std::function<void()>& change) {
        std::vector<double> results;
        std::atomic<bool> is_kept = true;
        strategy::mirrored replicas{3};
        replicas.run([&](auto& replica) {
            change();
            const auto before = environment();
            std::vector<double> mine{x[replica.index()]};
            const auto step = loss.count(replica, [&](auto add) {
                add(weight = x);
                add(weight = mine);
            });
            running_mean mean;
            step.reduce(loss(step, pred = x, weight = x) + loss(step, pred = mine, weight = mine), mean);
            replica.all_reduce(mine);
            if (replica.index() == 0) results = {mean.value(), mine[0]};
            if (environment() != before) is_kept = false;
            std::fesetenv(FE_DFL_ENV);
        });
        CHECK(is_kept);
        return results;
    };
    for (const auto& change : changes) CHECK(under(change) == under([] {}));
}

TEST_CASE("a call that throws restores the floating-point environment", "[kernel]") {
    engine random(7);
    const subject& s = subjects().front();
    auto b = draw<float>(s, 9, 10, random);
    b.weight.assign(9, -1);
    std::fesetround(FE_UPWARD);
    CHECK_THROWS(run(s, b, {.how = reduce::one_device}));
    const volatile float one = 1, sum = one + 1e-20f;
    std::fesetenv(FE_DFL_ENV);
    CHECK(float{sum} > 1);
}

TEST_CASE("a call works in a destructor that runs after its thread has released its scratch", "[kernel]") {
    struct on_exit_of_thread {
        std::function<void()> work;
        ~on_exit_of_thread() { work(); }
    };
    each_subject({10, 300}, [](const subject& s, std::size_t width, engine& random) {
        const auto b = draw<float>(s, 3, width, random);
        outcome<float> early, late;
        std::thread([&] {
            thread_local const on_exit_of_thread late_call{
                [&] { late = run(s, b, {.how = reduce::one_device}); }};
            early = run(s, b, {.how = reduce::one_device});
        }).join();
        CHECK(same_outcome(late, early));
    });
}
