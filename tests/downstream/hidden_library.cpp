// Built twice with -fvisibility=hidden: as a shared library, and with -DPROGRAM as the program that loads it.
// The two must behave as one binary.

#include <cstdint>
#include <stdexcept>

#include <xloss/strategy/mirrored.hpp>

using xloss::strategy::mirrored;

[[gnu::visibility("default")]] int sum_in_library(mirrored::replica& replica);
[[gnu::visibility("default")]] bool library_refuses_run(mirrored& replicas);
[[gnu::visibility("default")]] std::uint64_t count_in_library();

#ifndef PROGRAM

int sum_in_library(mirrored::replica& replica) { return replica.sum(1); }

// The guard against an averaging loss inside `run` reads the same flag.
bool library_refuses_run(mirrored& replicas) try {
    replicas.run([](auto& /*replica*/) {});
    return false;
} catch (const std::logic_error&) {
    return true;
}

std::uint64_t count_in_library() { return xloss::detail::normaliser::of({}).count; }

#else

int main() {
    mirrored replicas{2};
    replicas.run([&](auto& replica) {
        if ((replica.index() == 0 ? sum_in_library(replica) : replica.sum(1)) != 2)
            throw std::runtime_error("wrong sum");
        if (!library_refuses_run(replicas)) throw std::runtime_error("run nested");
    });
    // Equal numbers would let shares that were counted apart add up.
    return count_in_library() == xloss::detail::normaliser::of({}).count ? 1 : 0;
}

#endif
