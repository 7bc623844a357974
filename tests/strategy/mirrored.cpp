#include <xloss/strategy/mirrored.hpp>

#include <cfenv>
#include <chrono>
#include <set>
#include <thread>
#include <vector>

#include "allocations.hpp"
#include "catch.hpp"

// Catch2's assertions are not thread-safe, so replicas leave their results for the caller to check.

using Catch::Contains;
using xloss::strategy::mirrored;

namespace {

xloss::share share_of(double value, double divisor) {
    xloss::detail::partial_loss part;
    part.sum.add(value);
    xloss::share result;
    result.part() = part;
    result.set({divisor});
    return result;
}

/// What `step` returns on each replica.
auto results(mirrored& replicas, auto step) {
    std::vector<std::invoke_result_t<decltype(step), mirrored::replica&>> each(replicas.size());
    replicas.run([&](auto& replica) { each[replica.index()] = step(replica); });
    return each;
}

/// The different values that `step` returns.
auto answers(mirrored& replicas, auto step) {
    const auto each = results(replicas, step);
    return std::set(each.begin(), each.end());
}

bool works(mirrored& replicas) {
    return answers(replicas, [](auto& replica) { return replica.sum(std::size_t{1}); }) ==
           std::set{replicas.size()};
}

void doze() { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }

}  // namespace

TEST_CASE("replicas are persistent threads, and the caller is the first") {
    mirrored replicas{GENERATE(1, 2, 16)};
    const auto thread = [](auto&) { return std::this_thread::get_id(); };
    const auto threads = results(replicas, thread);
    CHECK(threads[0] == std::this_thread::get_id());
    CHECK(answers(replicas, thread).size() == replicas.size());
    doze();
    CHECK(results(replicas, thread) == threads);
    CHECK(answers(replicas, [](auto& replica) { return replica.count(); }) == std::set{replicas.size()});
    STATIC_REQUIRE(xloss::detail::replica_of_any<mirrored::replica&>);
    STATIC_REQUIRE(!xloss::detail::replica_of_any<mirrored>);
    STATIC_REQUIRE(!std::is_copy_constructible_v<mirrored::replica>);
}

TEST_CASE("mirrored needs a replica") {
    CHECK_THROWS_WITH(mirrored{0}, Contains("replicas is 0, but it must be at least 1"));
    CHECK_THROWS_WITH(mirrored{-1}, Contains("replicas is -1"));
}

TEST_CASE("each replica gets its own shard") {
    mirrored replicas{4};
    CHECK(results(replicas, [](auto& replica) { return static_cast<int>(replica.shard(3).size()); }) ==
          std::vector{1, 1, 1, 0});
}

TEST_CASE("reduce adds the shares exactly") {
    mirrored replicas{3};
    const std::vector values{1e30, 1.0, -1e30};
    const double divisor = GENERATE(4.0, 0.0);
    CHECK(answers(replicas, [&](auto& replica) {
              return replica.reduce(share_of(values[replica.index()], divisor));
          }) == std::set{divisor == 0 ? 0 : 0.25});
}

TEST_CASE("shares with different divisors do not reduce") {
    mirrored replicas{3};
    CHECK_THROWS_WITH(
        replicas.run([](auto& replica) { replica.reduce(share_of(1, replica.index() == 2 ? 5 : 4)); }),
        Contains("divisor 4") && Contains("another's has 5"));
    CHECK(works(replicas));
}

TEST_CASE("collectives in a row keep their rounds apart, awake or asleep") {
    mirrored replicas{GENERATE(2, 3, 16, 33)};
    CHECK(answers(replicas, [](auto& replica) {
              int wrong = 0;
              for (std::size_t round = 0; round < 300; ++round) {
                  if (round % 100 == replica.index()) doze();
                  wrong += replica.sum(round) != round * replica.count();
              }
              return wrong;
          }) == std::set{0});
}

TEST_CASE("a large team adds its terms once, and not once a replica") {
    static std::atomic<int> additions = 0;
    struct term {
        void operator+=(const term&) { ++additions; }
    };
    mirrored{64}.run([](auto& replica) { replica.sum(term{}); });
    CHECK(additions == 63);
}

TEST_CASE("a step allocates nothing") {
    mirrored replicas{GENERATE(3, 33)};
    const std::size_t before = allocations();
    replicas.run([](auto& replica) {
        std::array<float, 300> buffer{};
        replica.reduce(share_of(1, replica.sum(1.0)));
        replica.all_reduce(buffer);
    });
    const std::size_t after = allocations();
    CHECK(after == before);
}

TEST_CASE("the exception of the lowest replica that threw comes out of run") {
    mirrored replicas{6};
    const bool late = GENERATE(false, true);
    const auto step = [&](auto& replica) {
        replica.sum(1);
        if (replica.index() == 2 && late) doze();
        if (replica.index() == 2 || replica.index() == 4) {
            throw std::out_of_range("replica " + std::to_string(replica.index()));
        }
        replica.sum(1);
    };
    CHECK_THROWS_MATCHES(replicas.run(step), std::out_of_range, Catch::Message("replica 2"));
    CHECK(works(replicas));
}

TEST_CASE("replicas that catch a failed collective and carry on neither hang nor hide the cause") {
    mirrored replicas{4};
    std::atomic<int> completed = 0;
    const auto step = [&](auto& replica) {
        if (replica.index() == 3) throw std::runtime_error("the cause");
        for (int attempt = 0; attempt < 10; ++attempt) {
            try {
                completed += replica.sum(1);
            } catch (const std::exception&) {
            }
        }
        if (replica.index() == 0) throw std::runtime_error("an effect");
    };
    CHECK_THROWS_WITH(replicas.run(step), "the cause");
    CHECK(completed == 0);
    CHECK(works(replicas));
}

TEST_CASE("a replica that returns while others wait makes run throw") {
    mirrored replicas{GENERATE(4, 33)};
    const std::size_t quitter = GENERATE(0U, 3U);
    const auto step = [&](auto& replica) {
        if (replica.index() == quitter) return doze();
        replica.sum(1);
    };
    CHECK_THROWS_WITH(replicas.run(step), Contains("replica " + std::to_string(quitter) + " returned"));
    CHECK(works(replicas));
}

TEST_CASE("replicas in different collectives make run throw") {
    mirrored replicas{GENERATE(3, 33)};
    CHECK_THROWS_WITH(replicas.run([](auto& replica) {
        replica.index() == 1 ? replica.reduce(share_of(1, 1)) : replica.sum(1.0);
    }),
                      Contains("replica 0 is in sum") && Contains("replica 1 is in reduce"));
    CHECK(works(replicas));
}

TEST_CASE("run does not nest") {
    mirrored replicas{2}, others{2};
    mirrored& inner = GENERATE(true, false) ? replicas : others;
    CHECK_THROWS_WITH(replicas.run([&](auto&) { inner.run([](auto&) {}); }), Contains("inside run"));
    CHECK(answers(replicas, [](auto&) { return int{xloss::detail::inside_run()}; }) == std::set{1});
    CHECK_FALSE(xloss::detail::inside_run());
}

TEST_CASE("runs from two threads take turns") {
    mirrored replicas{3};
    std::atomic<int> right = 0;
    const auto caller = [&] {
        for (int run = 0; run < 50; ++run) right += works(replicas);
    };
    std::thread other(caller);
    caller();
    other.join();
    CHECK(right == 100);
}

TEST_CASE("replicas take the caller's floating-point environment") {
    mirrored replicas{3};
    for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
        std::fesetround(mode);
        CHECK(answers(replicas, [](auto&) { return std::fegetround(); }) == std::set{mode});
    }
}
