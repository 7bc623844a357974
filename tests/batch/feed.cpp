#include <xloss/batch/feed.hpp>

#include <algorithm>
#include <boost/mp11.hpp>
#include <memory>
#include <type_traits>
#include <vector>

#include <xloss/strategy/external.hpp>
#include <xloss/strategy/mirrored.hpp>
#include <xloss/strategy/one_device.hpp>

#include "../catch.hpp"

namespace xl = xloss;
using Catch::Matchers::Contains;
using xl::global_batch_size, xl::topology;

namespace {

using namespace boost::mp11;
using numbers = std::vector<std::size_t>;

using derived_sizes = mp_list<xl::host_batch_size, xl::replica_batch_size, xl::step_size>;
using sizes = mp_push_back<derived_sizes, global_batch_size>;
using integers = mp_list<int, std::size_t>;

template <template <class...> class Relation, class Left, class Right>
constexpr std::size_t pairs_with = mp_count_if<mp_product<Relation, Left, Right>, mp_to_bool>::value;

static_assert(pairs_with<std::is_constructible, sizes, sizes> == mp_size<sizes>::value);  // the copies
static_assert(pairs_with<std::is_constructible, integers, sizes> == 0);
static_assert(pairs_with<std::is_constructible, derived_sizes, integers> == 0);
static_assert(pairs_with<std::is_convertible, integers, sizes> == 0);
static_assert(!std::is_constructible_v<global_batch_size, double>);
static_assert(!std::is_convertible_v<xl::strategy::mirrored::replica&, topology>);

std::size_t host_size(int global, const topology& where) {
    return xl::per_host(global_batch_size{global}, where,
                        [](xl::host_feed feed) { return feed.batch_size().entries(); });
}

numbers replica_sizes(int global, const topology& where) {
    return xl::per_replica(global_batch_size{global}, where,
                           [](xl::replica_feed feed) { return feed.batch_size().entries(); });
}

/// The step sizes that each replica sees, reading up to 4 entries a step from a stream of its own.
std::vector<numbers> steps_until(numbers left, bool (*stop)(const xl::stream_step&)) {
    std::vector<numbers> seen(left.size());
    xl::strategy::mirrored(left.size()).run([&](auto& replica) {
        for (std::size_t& mine = left[replica.index()];;) {
            const std::size_t entries = std::min<std::size_t>(mine, 4);
            mine -= entries;
            const auto step = xl::poll_stream(replica, entries);
            if (stop(step)) return;
            seen[replica.index()].push_back(step.entries);
        }
    });
    return seen;
}

}  // namespace

TEST_CASE("host and replica sizes derive from the global size") {
    CHECK(host_size(64, topology::uniform(1, 8)) == 64);
    CHECK(replica_sizes(64, topology::uniform(1, 8)) == numbers(8, 8));
    CHECK(replica_sizes(1024, topology::uniform(1, 8)) == numbers(8, 128));
    CHECK(host_size(1024, topology::uniform(4, 8, 3)) == 256);
    CHECK(replica_sizes(1024, topology::uniform(4, 8, 3)) == numbers(8, 32));
    CHECK(host_size(64, xl::strategy::one_device{}) == 64);
    CHECK(replica_sizes(64, xl::strategy::one_device{}) == numbers{64});
}

TEST_CASE("a host's size follows its replicas, which differ by at most one entry") {
    const numbers counts{1, 4, 2};
    CHECK(replica_sizes(17, topology::of(counts, 0)) == numbers{3});
    CHECK(replica_sizes(17, topology::of(counts, 1)) == numbers{3, 3, 2, 2});
    CHECK(replica_sizes(17, topology::of(counts, 2)) == numbers{2, 2});
    CHECK(host_size(17, topology::of(counts, 1)) == 10);
    CHECK(host_size(3, topology::of(counts, 2)) == 0);
}

TEST_CASE("an input function is called once a host or once a replica") {
    const topology where = topology::of({2, 3, 1}, 1);
    numbers seen;
    const auto note = [&](const auto& feed) {
        seen.insert(seen.end(), {feed.index(), feed.count(), feed.shard(60).begin(), feed.shard(60).end()});
    };
    SECTION("host") {
        xl::per_host(global_batch_size{64}, where, note);
        CHECK(seen == numbers{1, 3, 20, 50});
    }
    SECTION("replica") {
        xl::per_replica(global_batch_size{64}, where, note);
        CHECK(seen == numbers{2, 6, 20, 30, 3, 6, 30, 40, 4, 6, 40, 50});
    }
    SECTION("results that only move") {
        const auto open = [](xl::replica_feed feed) { return std::make_unique<std::size_t>(feed.index()); };
        CHECK(*xl::per_replica(global_batch_size{64}, where, open).back() == 4);
    }
}

TEST_CASE("a strategy and its replicas have one topology") {
    xl::strategy::mirrored replicas{3};
    CHECK(topology(replicas) == topology::uniform(1, 3));

    std::vector<topology> seen(3);
    numbers entries(3);
    replicas.run([&](auto& replica) {
        seen[replica.index()] = topology(replica);
        entries[replica.index()] = xl::feed_for(global_batch_size{64}, replica).batch_size().entries();
    });
    CHECK(seen == std::vector(3, topology(replicas)));
    CHECK(entries == numbers{22, 21, 21});
}

TEST_CASE("an external replica is a host with one replica") {
    const xl::strategy::external<xl::strategy::summed> rank(2, 3, [](auto, auto) {});
    CHECK(topology(rank) == topology::uniform(3, 1, 2));
    CHECK(host_size(64, rank) == 21);
    CHECK(xl::per_replica(global_batch_size{64}, rank, [](auto feed) { return feed.index(); }) == numbers{2});
    CHECK(xl::feed_for(global_batch_size{64}, rank).index() == 2);
}

TEST_CASE("impossible sizes and topologies are refused") {
    CHECK_THROWS_WITH(global_batch_size{0}, Contains("global batch size is 0"));
    CHECK_THROWS_WITH(global_batch_size{-64}, Contains("global batch size is -64"));
    CHECK_THROWS_WITH(global_batch_size{std::size_t{0} - 1}, Contains("at most"));
    CHECK_THROWS_WITH(topology::uniform(0, 8), Contains("host count is 0"));
    CHECK_THROWS_WITH(topology::uniform(2, 8, 2), Contains("no host 2 among 2"));
    CHECK_THROWS_WITH(topology::of({2, 0}), Contains("replica count is 0"));
    CHECK_THROWS_WITH(xl::split(9, 2, 1, 4), Contains("no parts from 2 to 1"));
}

TEST_CASE("replicas agree on the end of a stream") {
    const auto ended = [](const xl::stream_step& step) { return step.ended(); };
    CHECK(steps_until({13, 0, 6}, ended) == std::vector(3, numbers{8, 6, 4, 1}));
    CHECK(steps_until({0, 0}, ended) == std::vector(2, numbers{}));
    CHECK(steps_until({8}, ended) == std::vector(1, numbers{4, 4}));
}

TEST_CASE("replicas can stop when the first stream ends") {
    const auto any_empty = [](const xl::stream_step& step) { return step.empty_replicas > 0; };
    CHECK(steps_until({13, 9, 6}, any_empty) == std::vector(3, numbers{12, 10}));
}
