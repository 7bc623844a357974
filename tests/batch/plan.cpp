#include <xloss/batch/plan.hpp>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <type_traits>
#include <vector>

#include "../allocations.hpp"
#include "../catch.hpp"

namespace xl = xloss;
using Catch::Matchers::Contains;
using xl::batch_plan, xl::global_batch_size, xl::topology;
using policy = xl::remainder;

namespace {

using numbers = std::vector<std::size_t>;

constexpr global_batch_size four{4}, sixty_four{64};

struct replica_number {
    std::size_t number, among;

    std::size_t index() const { return number; }
    std::size_t count() const { return among; }
    std::size_t local_count() const { return 1; }
};

/// The examples and the mask of some parts, one after another.
struct contents {
    numbers examples, mask;

    contents() = default;
    explicit contents(const xl::batch_part& part) { add(part); }

    void add(const xl::batch_part& part) {
        for (const auto example : part.examples()) examples.push_back(example);
        for (const auto counts : part.mask()) mask.push_back(counts);
    }
    bool operator==(const contents&) const = default;
};

contents all_of(const auto& steps) {
    contents result;
    for (const auto step : steps) result.add(step.whole());
    return result;
}

numbers first_numbers(std::size_t count) {
    numbers result(count);
    std::iota(result.begin(), result.end(), 0U);
    return result;
}

numbers sorted(numbers values) {
    std::sort(values.begin(), values.end());
    return values;
}

static_assert(std::input_iterator<decltype(std::declval<batch_plan>().begin())>);
static_assert(std::has_unique_object_representations_v<xl::plan_position>);
static_assert(batch_plan(12753, sixty_four)[199].size().entries() == 17);

}  // namespace

TEST_CASE("keep ends an epoch with a short step") {
    const batch_plan plan(12753, sixty_four, {.epochs = 2});
    CHECK(plan.steps_per_epoch() == 200);
    CHECK(plan.steps() == 400);
    CHECK(plan.dropped() == 0);
    CHECK(plan[198].size().entries() == 64);
    CHECK(plan[399].size().entries() == 17);
    CHECK(plan[199].for_replica(replica_number{0, 8}).size() == 3);
    CHECK(plan[199].for_replica(replica_number{7, 8}).size() == 2);
    CHECK(all_of(plan.epoch(1)).examples == first_numbers(12753));
}

TEST_CASE("drop reports what it leaves out") {
    const batch_plan plan(12753, sixty_four, {.remainder = policy::drop, .epochs = 2});
    CHECK(plan.steps_per_epoch() == 199);
    CHECK(plan.dropped() == 17);
    CHECK(all_of(plan.epoch(1)).examples == first_numbers(12736));

    const batch_plan shuffled(11, four, {.remainder = policy::drop, .epochs = 2, .shuffle_seed = 1});
    CHECK(sorted(all_of(shuffled.epoch(0)).examples) != sorted(all_of(shuffled.epoch(1)).examples));
}

TEST_CASE("pad keeps shapes fixed and masks the padding") {
    const batch_plan plan(6, four, {.remainder = policy::pad, .epochs = 2});
    CHECK(all_of(plan.epoch(1)).examples == numbers{0, 1, 2, 3, 4, 5, 5, 5});
    CHECK(all_of(plan.epoch(1)).mask == numbers{1, 1, 1, 1, 1, 1, 0, 0});

    const auto last = batch_plan(12753, sixty_four, {.remainder = policy::pad})[199];
    CHECK(last.size().entries() == 17);
    numbers padding;
    for (std::size_t index = 0; index < 8; ++index) {
        const auto mine = last.for_replica(replica_number{index, 8});
        CHECK(mine.size() == 8);
        padding.push_back(mine.padding());
    }
    CHECK(padding == numbers{0, 0, 7, 8, 8, 8, 8, 8});
}

TEST_CASE("repeat fills every batch and shows the epoch borders") {
    const batch_plan plan(6, four, {.remainder = policy::repeat, .epochs = 3});
    CHECK(all_of(plan).examples == numbers{0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5, 0, 1});
    numbers epochs, ends;
    for (const auto step : plan) {
        epochs.push_back(step.epoch());
        ends.push_back(step.ends_epoch());
    }
    CHECK(epochs == numbers{0, 0, 1, 2, 2});
    CHECK(ends == numbers{0, 1, 1, 0, 1});
    CHECK(plan[1].whole().epoch(1) == 0);
    CHECK(plan[1].whole().epoch(2) == 1);

    const batch_plan tiny(2, global_batch_size{5}, {.remainder = policy::repeat, .epochs = 4});
    CHECK(tiny[1].whole().examples() == numbers{1, 0, 1, 0, 1});
    CHECK(tiny[0].ends_epoch());
    CHECK(tiny.epoch(1).empty());
}

TEST_CASE("an endless plan knows its epoch") {
    const batch_plan plan(12753, sixty_four, {.remainder = policy::repeat, .epochs = xl::endless});
    CHECK(plan.examples() == 12753);
    CHECK(plan.steps_per_epoch() == 200);
    CHECK(plan[12753'000'000'000].epoch() == 64'000'000'000);
    CHECK(plan[plan.steps() - 1].ends_epoch());
}

TEST_CASE("the remainder changes nothing when the batch divides the examples") {
    const auto rule = GENERATE(policy::drop, policy::pad, policy::repeat);
    const batch_plan plan(12, four, {.remainder = rule, .epochs = 3, .shuffle_seed = 5});
    CHECK(plan.dropped() == 0);
    CHECK(all_of(plan) == all_of(batch_plan(12, four, {.epochs = 3, .shuffle_seed = 5})));
}

TEST_CASE("each epoch has its own order, whatever the batch size") {
    const batch_plan plan(101, four, {.epochs = 2, .shuffle_seed = 0});
    const numbers second = all_of(plan.epoch(1)).examples;
    CHECK(sorted(second) == first_numbers(101));
    CHECK(second != all_of(plan.epoch(0)).examples);
    CHECK(all_of(plan) != all_of(batch_plan(101, four, {.epochs = 2, .shuffle_seed = 1})));
    CHECK(all_of(plan) == all_of(batch_plan(101, sixty_four, {.epochs = 2, .shuffle_seed = 0})));

    numbers repeated =
        all_of(batch_plan(101, sixty_four, {.remainder = policy::repeat, .epochs = 2, .shuffle_seed = 0}))
            .examples;
    repeated.resize(202);
    CHECK(repeated == all_of(plan).examples);
}

TEST_CASE("hosts, replicas and micro-batches cover each step once, on any topology") {
    const auto rule = GENERATE(policy::keep, policy::drop, policy::pad, policy::repeat);
    const auto counts = GENERATE(numbers{1}, numbers{8}, numbers{2, 2, 2}, numbers{1, 4, 2}, numbers{20, 3});
    const batch_plan plan(41, global_batch_size{18}, {.remainder = rule, .epochs = 2, .shuffle_seed = 3});

    for (const auto step : plan) {
        contents hosts, host_feeds, replicas, replica_feeds, micro_batches;
        for (std::size_t host = 0; host < counts.size(); ++host) {
            const topology where = topology::of(counts, host);
            const auto ours = step.for_host(where);
            hosts.add(ours);
            xl::per_host(plan.batch_size(), where, [&](auto feed) { host_feeds.add(step.for_feed(feed)); });
            xl::per_replica(plan.batch_size(), where, [&](auto feed) {
                const auto mine = step.for_replica(replica_number{feed.index(), feed.count()});
                const xl::shard local(ours.size(), feed.index() - where.first_replica(), counts[host]);
                REQUIRE(mine.size() == local.size());
                replicas.add(mine);
                replica_feeds.add(step.for_feed(feed));
                for (const auto micro : mine.micro_batches(3)) micro_batches.add(micro);
            });
        }
        for (const auto& parts : {hosts, host_feeds, replicas, replica_feeds, micro_batches}) {
            REQUIRE(parts == contents(step.whole()));
        }
    }
}

TEST_CASE("a step's micro-batches are the same on any replica count that divides them") {
    const auto step = batch_plan(82, sixty_four, {.shuffle_seed = 9})[1];
    std::vector<numbers> expected;
    for (const auto micro : step.whole().micro_batches(12)) expected.push_back(micro.examples());

    for (const std::size_t count : {1U, 2U, 3U, 4U, 6U, 12U}) {
        std::vector<numbers> seen;
        for (std::size_t index = 0; index < count; ++index) {
            const auto mine = step.micro_batches(replica_number{index, count}, 12);
            REQUIRE(mine.size() == 12 / count);
            for (const auto micro : mine) {
                REQUIRE(micro.index() == seen.size());
                seen.push_back(micro.examples());
            }
        }
        REQUIRE(seen == expected);
    }
    CHECK_THROWS_WITH(step.micro_batches(replica_number{0, 5}, 12), Contains("multiple of 5"));
    CHECK_THROWS_WITH(step.whole().micro_batches(0), Contains("micro-batches is 0"));
}

TEST_CASE("a micro-batch slices what was loaded for its part") {
    const auto mine = batch_plan(100, sixty_four, {.shuffle_seed = 2})[1].for_replica(replica_number{1, 2});
    const numbers loaded = mine.examples(), too_long(100);
    for (const auto micro : mine.micro_batches(4)) {
        const auto slice = micro.of(loaded);
        CHECK(numbers(slice.begin(), slice.end()) == micro.examples());
        CHECK_THROWS_WITH(micro.of(too_long), Contains("must have 18"));
    }
}

TEST_CASE("a run resumed after any step is the unbroken run") {
    const auto rule = GENERATE(policy::keep, policy::drop, policy::pad, policy::repeat);
    const batch_plan stopped(10, four, {.remainder = rule, .epochs = 2, .shuffle_seed = 4});
    const batch_plan longer(10, four, {.remainder = rule, .epochs = 3, .shuffle_seed = 4});
    CHECK(all_of(longer.resume(stopped.position())) == all_of(longer));

    contents done;
    for (const auto step : stopped) {
        done.add(step.whole());
        contents run = done;
        for (const auto later : longer.resume(step.position_after())) run.add(later.whole());
        REQUIRE(run == all_of(longer));
    }
    CHECK(stopped.resume(longer.position(longer.steps())).empty());
}

TEST_CASE("a position from a different plan is refused") {
    const auto saved = batch_plan(100, four, {.shuffle_seed = 0}).position(3);
    CHECK_THROWS_WITH(batch_plan(99, four, {.shuffle_seed = 0}).resume(saved),
                      Contains("examples was 100 and is now 99"));
    CHECK_THROWS_WITH(batch_plan(100, sixty_four, {.shuffle_seed = 0}).resume(saved),
                      Contains("batch size was 4 and is now 64"));
    CHECK_THROWS_WITH(batch_plan(100, four, {.remainder = policy::pad, .shuffle_seed = 0}).resume(saved),
                      Contains("remainder"));
    CHECK_THROWS_WITH(batch_plan(100, four).resume(saved), Contains("shuffling"));
    CHECK_THROWS_WITH(batch_plan(100, four, {.shuffle_seed = 1}).resume(saved), Contains("seed was 0"));
}

TEST_CASE("walking a shuffled plan of a trillion examples allocates nothing") {
    const std::size_t before = allocations();
    const batch_plan plan(1'000'000'000'000, sixty_four, {.epochs = xl::endless, .shuffle_seed = 1});
    std::size_t largest = 0;
    for (const auto micro : plan[plan.steps() - 1].micro_batches(replica_number{1, 2}, 8)) {
        for (std::size_t i = 0; i < micro.size(); ++i) largest = std::max(largest, micro.example(i));
    }
    const std::size_t after = allocations();
    CHECK(after == before);
    CHECK(largest < plan.examples());
}

TEST_CASE("a plan names what is wrong with its arguments") {
    CHECK_THROWS_WITH(batch_plan(0, four), Contains("examples is 0"));
    CHECK_THROWS_WITH(batch_plan(9, four, {.epochs = 0}), Contains("epochs is 0"));
    CHECK_THROWS_WITH(batch_plan(3, four, {.remainder = policy::drop}), Contains("drop leaves no step"));

    const batch_plan plan(9, four);
    CHECK_THROWS_WITH(plan[3], Contains("no step 3 in a plan of 3"));
    CHECK_THROWS_WITH(plan.epoch(1), Contains("no epoch 1"));
    CHECK_THROWS_WITH(plan[2].whole().example(1), Contains("no entry 1"));
    CHECK_THROWS_WITH(xl::per_host(sixty_four, topology{}, [&](auto feed) { plan[0].for_feed(feed); }),
                      Contains("plan.batch_size()"));
}
