#include <xloss/strategy/multi_worker.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "catch.hpp"
#include "strategy/child_process.hpp"
#include "strategy/collectives.hpp"
#include "world.hpp"

using world::results;
using xloss::view, xloss::strategy::multi_worker;

namespace {

/// 0 + 1 + ... + (n - 1).
std::size_t triangle(std::size_t n) { return n * (n - 1) / 2; }

}  // namespace

TEST_CASE("replicas are numbered rank by rank, and shard what their rank holds") {
    multi_worker strategy{MPI_COMM_WORLD, world::uneven_threads()};
    std::size_t first = 0, all = 0;
    for (std::size_t rank = 0; rank < world::size(); ++rank) {
        if (rank == world::rank()) first = all;
        all += world::uneven_threads(rank);
    }
    const auto topology = [](const auto& of) {
        return std::array{of.host(), of.hosts(), of.first_replica(), of.local_count(), of.count()};
    };
    const std::array expected{world::rank(), world::size(), first, world::uneven_threads(), all};
    CHECK(topology(strategy) == expected);
    CHECK(strategy.size() == all);
    CHECK(results(strategy, topology) == std::vector(strategy.local_count(), expected));
    CHECK(results(strategy, [](auto& replica) { return replica.shard(6).size(); }) ==
          std::vector(strategy.local_count(), 6 / strategy.local_count()));
}

TEST_CASE("every collective is right on ranks and threads, and between runs") {
    multi_worker strategy{MPI_COMM_WORLD, GENERATE(std::size_t{1}, world::uneven_threads())};
    const xloss::detail::mpi::membership joined(MPI_COMM_WORLD);
    const xloss::detail::mpi::ranks in_chunks(joined.group().handle(), 1001);
    for (unsigned seed = 0; seed < 8; ++seed) {
        CAPTURE(seed);
        const auto step = [&](auto& replica) { return collectives_check::failures(replica, seed); };
        CHECK(results(strategy, step) == std::vector<std::string>(strategy.local_count()));
        CHECK(collectives_check::failures(seed < 4 ? strategy.peers() : in_chunks, seed).empty());
    }
}

TEST_CASE("exchange delivers small and large pieces in their order") {
    const multi_worker strategy{MPI_COMM_WORLD};
    std::mt19937 random(1);
    std::vector<std::vector<std::byte>> sent, received, expected;
    std::vector<xloss::detail::transfer> sends, receives;
    for (int piece = 0; piece < 200; ++piece) {
        const std::size_t from = random() % world::size(), to = random() % world::size();
        std::vector<std::byte> bytes(std::array{0U, 1U, 100U, 32767U, 32768U}[random() % 5]);
        for (std::size_t i = 0; i < bytes.size(); i += 50) bytes[i] = static_cast<std::byte>(random());
        if (from == world::rank()) sends.push_back({to, sent.emplace_back(bytes)});
        if (to != world::rank()) continue;
        receives.push_back({from, received.emplace_back(bytes.size())});
        expected.push_back(bytes);
    }
    strategy.peers().exchange(sends, receives);
    CHECK((received == expected));
}

TEST_CASE("sums that round have the same bits on all ranks") {
    multi_worker strategy{MPI_COMM_WORLD, world::uneven_threads()};
    const auto found = results(strategy, [](auto& replica) {
        std::vector<float> terms(30000);
        for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = std::sin(float(i * 31 + replica.index()));
        const float small = replica.sum(terms[1]);
        replica.all_reduce(terms);
        terms.push_back(small);
        return terms;
    });
    std::vector<float> chief = found[0];
    MPI_Bcast(chief.data(), static_cast<int>(chief.size()), MPI_FLOAT, 0, MPI_COMM_WORLD);
    CHECK((found == std::vector(strategy.local_count(), chief)));
}

TEMPLATE_TEST_CASE("all_reduce sums over ranks and threads, and touches nothing else", "", float, std::int8_t,
                   std::int64_t) {
    multi_worker strategy{MPI_COMM_WORLD, GENERATE(std::size_t{1}, world::uneven_threads())};
    for (const std::size_t size : {0U, 1U, 1001U}) {
        const auto filled = [&](auto element) {
            std::vector<TestType> buffer(size + 2, -1);
            for (std::size_t i = 1; i <= size; ++i) buffer[i] = static_cast<TestType>(element(i));
            return buffer;
        };
        const auto step = [&](auto& replica) {
            auto buffer = filled([&](std::size_t i) { return i + replica.index(); });
            replica.all_reduce(view{&buffer[1], {size}});
            return buffer;
        };
        const auto expected =
            filled([&](std::size_t i) { return i * strategy.size() + triangle(strategy.size()); });
        CHECK(results(strategy, step) == std::vector(strategy.local_count(), expected));
    }
}

TEST_CASE("all_reduce matches elements by index, whatever each rank's layout") {
    multi_worker strategy{MPI_COMM_WORLD, world::uneven_threads()};
    const bool transposed = GENERATE(true, world::rank() == 0, world::rank() + 1 == world::size());
    const auto filled = [&](float n) {
        return transposed ? std::array{n, 3 * n, 2 * n, 4 * n} : std::array{n, 2 * n, 3 * n, 4 * n};
    };
    const auto step = [&](auto& replica) {
        auto data = filled(1);
        replica.all_reduce(transposed ? view{data.data(), {2, 2}, {1, 2}} : view{data.data(), {2, 2}});
        return data;
    };
    CHECK(results(strategy, step) == std::vector(strategy.local_count(), filled(float(strategy.size()))));
}

TEST_CASE("16-bit floats are added between ranks as floats") {
    multi_worker strategy{MPI_COMM_WORLD};
    std::array buffer{xloss::bfloat16(world::rank() == 0 ? 256.F : 1.F)};
    strategy.run([&](auto& replica) { replica.all_reduce(buffer); });
    CHECK(buffer[0] == xloss::bfloat16(255 + float(world::size())));
}

TEMPLATE_TEST_CASE("a buffer travels in chunks", "", double, xloss::float16) {
    const xloss::detail::mpi::membership joined(MPI_COMM_WORLD);
    const xloss::detail::mpi::ranks ranks(joined.group().handle(), 7);
    for (const std::size_t size : {0U, 6U, 7U, 8U, 14U, 50U}) {
        std::vector<TestType> buffer, expected;
        for (std::size_t i = 0; i <= size; ++i) {
            buffer.emplace_back(double(i + ranks.index()));
            expected.emplace_back(double(i * ranks.count() + triangle(ranks.count())));
        }
        expected.back() = buffer.back();
        ranks.all_reduce(std::span(buffer).first(size));
        CHECK((buffer == expected));
    }
}

TEST_CASE("a strategy keeps to its communicator, and out of the program's messages") {
    MPI_Comm half = MPI_COMM_NULL;
    const std::size_t parity = world::rank() % 2;
    MPI_Comm_split(MPI_COMM_WORLD, static_cast<int>(parity), 0, &half);
    MPI_Request pending = MPI_REQUEST_NULL;
    MPI_Irecv(nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &pending);
    {
        multi_worker strategy{half, 2};
        CHECK(results(strategy, [](auto& replica) { return replica.sum(std::size_t{1}); })[0] ==
              2 * ((world::size() + 1 - parity) / 2));
    }
    int matched = 0;
    MPI_Test(&pending, &matched, MPI_STATUS_IGNORE);
    CHECK_FALSE(matched);
    MPI_Cancel(&pending);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    MPI_Comm_free(&half);
}

TEST_CASE("multi_worker needs a communicator and a thread") {
    CHECK_THROWS_WITH(multi_worker{MPI_COMM_NULL}, Catch::Contains("intracommunicator"));
    CHECK_THROWS_WITH(multi_worker(MPI_COMM_WORLD, 0),
                      Catch::Contains("replicas is 0, but it must be at least 1"));
    [](auto threads) {
        // Only where a communicator is an integer, as in MPICH, does this mistake compile.
        if constexpr (std::is_constructible_v<multi_worker, decltype(threads)>)
            CHECK_THROWS_WITH(multi_worker{threads}, Catch::Contains("multi_worker{MPI_COMM_WORLD, 4}"));
    }(4);
}

TEST_CASE("a forked child is no rank, and its exit leaves the job alone") {
    std::optional<multi_worker> strategy(std::in_place, MPI_COMM_WORLD, 2);
    const auto count = [](auto& replica) { return replica.sum(std::size_t{1}); };
    CHECK(holds_in_child([&] {
        const bool refused = throws_with("forked child", [&] { results(*strategy, count); });
        strategy.reset();
        return refused;
    }));
    CHECK(results(*strategy, count)[0] == strategy->size());
}

TEST_CASE("all_reduce takes more than 2^31 elements", "[.huge]") {
    multi_worker strategy{MPI_COMM_WORLD, world::size() == 1 ? 2 : 1};
    const std::size_t size = (std::size_t{1} << 31) + 1001;
    const auto step = [&](auto& replica) {
        std::vector<xloss::float16> buffer(size);
        for (std::size_t i = 0; i < size; ++i) buffer[i] = xloss::float16(float(i % 251 + replica.index()));
        replica.all_reduce(buffer);
        std::size_t right = 0;
        for (std::size_t i = 0; i < size; ++i) {
            right += buffer[i] == float(i % 251 * replica.count() + triangle(replica.count()));
        }
        return right;
    };
    CHECK(results(strategy, step) == std::vector(strategy.local_count(), size));
}
