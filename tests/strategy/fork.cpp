// The thread sanitizer cannot run these: it does not let a forked child start threads.

#include <xloss/strategy/mirrored.hpp>

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

#include "catch.hpp"
#include "child_process.hpp"

using xloss::strategy::mirrored;

namespace {

bool works(mirrored& replicas) {
    std::atomic<std::size_t> right = 0;
    replicas.run([&](auto& replica) { right += replica.sum(std::size_t{1}) == replicas.size(); });
    return right == replicas.size();
}

}  // namespace

TEST_CASE("a forked child may run a strategy that it inherits, or only destroy it") {
    std::optional<mirrored> replicas(3);
    const bool runs = GENERATE(false, true);
    CHECK(works(*replicas));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));  // so that the threads are asleep
    CHECK(holds_in_child([&] {
        const bool right = !runs || (works(*replicas) && works(*replicas));
        replicas.reset();
        return right;
    }));
    CHECK(works(*replicas));
}

TEST_CASE("in a child that was forked inside run, that run throws and the next works") {
    mirrored replicas{3};
    pid_t child = -1;
    const bool thrown = throws_with("forked inside run", [&] {
        replicas.run([&](auto& replica) {
            if (replica.index() == 0) child = fork_with_alarm();
            replica.sum(1);
            replica.sum(1);
        });
    });
    if (child == 0) std::_Exit(thrown && works(replicas) ? 0 : 1);
    CHECK_FALSE(thrown);
    CHECK(succeeds(child));
}
