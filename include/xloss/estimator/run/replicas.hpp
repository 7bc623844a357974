#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <xloss/estimator/config.hpp>
#include <xloss/estimator/named_tensor.hpp>
#include <xloss/formula/node.hpp>
#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/strategy/communicator.hpp>
#include <xloss/strategy/mirrored.hpp>
#include <xloss/strategy/one_device.hpp>

// How an estimator uses its strategy. Between runs it talks to the other processes, its "ranks", of which
// rank 0 is the chief. Each function here that takes the ranks, except `is_chief`, is a collective.

namespace xloss::detail {

inline bool is_chief(const process_group& ranks) { return ranks.index() == 0; }

/// Returns the value that rank `root` passes: plain data, a string, a vector, a tensor or a map of those.
template <class T>
T broadcast(const process_group& ranks, T value, std::size_t root = 0) {
    const bool is_root = ranks.index() == root;
    if constexpr (transmissible<T>) {
        ranks.broadcast(std::span(&value, 1), root);
    } else if constexpr (std::same_as<T, named_tensor>) {
        const tensor_header header{broadcast(ranks, value.name, root), broadcast(ranks, value.type, root),
                                   broadcast(ranks, value.header().shape, root)};
        if (!is_root) value = allocate_tensor(header);
        ranks.broadcast(value.bytes(), root);
    } else if constexpr (requires { typename T::mapped_type; }) {
        using item = std::pair<typename T::key_type, typename T::mapped_type>;
        T received;
        auto next = value.begin();
        for (std::size_t left = broadcast(ranks, value.size(), root); left != 0; --left) {
            const item mine = is_root ? item(*next++) : item();
            received.insert({broadcast(ranks, mine.first, root), broadcast(ranks, mine.second, root)});
        }
        return received;
    } else {
        value.resize(broadcast(ranks, value.size(), root));
        ranks.broadcast(std::span(value), root);
    }
    return value;
}

/// Overwrites tensors, which all ranks have, with the chief's.
void broadcast_tensors(const process_group& ranks, const auto& tensors) {
    if (ranks.count() == 1) return;
    for (const named_tensor& each : tensors) ranks.broadcast(each.bytes());
}

/// The bitwise OR of the ranks' flags, and the range of their numbers.
struct poll_result {
    unsigned flags;
    double lowest, highest;

    void operator+=(const poll_result& other) {
        *this = {flags | other.flags, std::min(lowest, other.lowest), std::max(highest, other.highest)};
    }
};

inline poll_result poll_ranks(const process_group& ranks, unsigned flags, double number = 0) {
    return ranks.sum(poll_result{flags, number, number}, "the estimator's vote");
}

/// The lowest rank for which `holds` is true, or the number of ranks if there is none.
inline std::size_t first_rank_where(const process_group& ranks, bool holds) {
    return static_cast<std::size_t>(
        poll_ranks(ranks, 0, static_cast<double>(holds ? ranks.index() : ranks.count())).lowest);
}

/// Does `work` unless `error` is set, and sets it if `work` throws. A replica or a rank can then still enter
/// the collectives in which the others wait.
void attempt(std::exception_ptr& error, const auto& work) try {
    if (!error) work();
} catch (...) {
    error = std::current_exception();
}

/// An exception as data, from which another rank can throw one with the same message and a similar type.
struct error_report {
    using types =
        mp::mp_list<std::runtime_error, std::invalid_argument, damaged_file, non_finite_error, interrupted>;

    explicit error_report(const std::exception_ptr& caught) {
        try {
            if (caught) std::rethrow_exception(caught);
        } catch (const std::exception& error) {
            message = error.what();
            mp::mp_for_each<mp::mp_iota<mp::mp_size<types>>>([&](auto i) {
                if (dynamic_cast<const mp::mp_at_c<types, i>*>(&error)) type = i;
            });
            if (const auto* of_system = dynamic_cast<const std::system_error*>(&error))
                code = of_system->code().value();
        } catch (...) {
            message = "xloss: something that is no std::exception was thrown";
        }
    }

    [[noreturn]] void raise() {
        if (code != 0) {
            const std::string cause =
                ": " + std::generic_category().message(code);  // which the constructor adds again
            if (message.ends_with(cause)) message.resize(message.size() - cause.size());
            throw std::system_error(code, std::generic_category(), message);
        }
        std::rethrow_exception(mp::mp_with_index<mp::mp_size<types>>(
            type, [&](auto i) { return std::make_exception_ptr(mp::mp_at_c<types, i>(message)); }));
    }

    std::string message;
    std::size_t type = 0;  ///< an index into `types`
    int code = 0;          ///< the errno of a `std::system_error`
};

/// If any rank has an error, all throw. A rank that has none throws a copy of the lowest rank's.
inline void rethrow_on_all(const process_group& ranks, const std::exception_ptr& mine) {
    const std::size_t first = first_rank_where(ranks, mine != nullptr);
    if (first == ranks.count()) return;
    error_report theirs(mine);
    theirs.message = broadcast(ranks, theirs.message, first);
    theirs.type = broadcast(ranks, theirs.type, first);
    theirs.code = broadcast(ranks, theirs.code, first);
    if (mine) std::rethrow_exception(mine);
    theirs.raise();
}

/// The chief alone does `work`. If that throws, all ranks throw.
inline void on_chief(const process_group& ranks, function_ref<void()> work) {
    std::exception_ptr error;
    if (is_chief(ranks)) attempt(error, work);
    rethrow_on_all(ranks, error);
}

/// A strategy under which the estimator, and not another framework, runs the loop.
template <class Strategy>
concept runs_estimator =
    std::same_as<Strategy, strategy::one_device> || std::derived_from<Strategy, thread_strategy>;

/// A reference to a strategy, with its type erased. By default it is one device.
class replica_group : public topology {
    using job = function_ref<void(const communicator&)>;

public:
    replica_group() = default;

    template <strategy_policy Strategy>
    explicit replica_group(Strategy& strategy) : topology(strategy) {
        if constexpr (std::derived_from<Strategy, thread_strategy>) {
            ranks_ = &strategy.peers();
            run_ = [&strategy](job step) { strategy.run(step); };
        }
    }

    const process_group& ranks() const { return *ranks_; }

    /// Calls `step(replica)` on each replica of this process.
    void run(job step) const { run_ ? run_(step) : step(single_device); }

    /// Takes what each replica of this process has caught. If any replica has an error, all ranks throw.
    void rethrow(const std::vector<std::exception_ptr>& errors) const {
        const auto first =
            std::find_if(errors.begin(), errors.end(), [](const auto& each) { return each != nullptr; });
        rethrow_on_all(ranks(), first == errors.end() ? nullptr : *first);
    }

    /// Calls `work(i)` for each i below `count`, on this process's threads unless there are too few to pay.
    void parallel_for(std::size_t count, std::invocable<std::size_t> auto work) const {
        const auto take = [&](const shard& mine) {
            for (std::size_t i = mine.begin(); i < mine.end(); ++i) work(i);
        };
        constexpr std::size_t few = 4;
        if (count <= few) return take({count, 0, 1});
        run([&](const communicator& replica) { take(replica.shard(count)); });
    }

private:
    const process_group* ranks_ = &single_device;
    std::function<void(job)> run_;
};

}  // namespace xloss::detail
