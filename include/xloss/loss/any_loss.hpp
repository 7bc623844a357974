#pragma once

#include <memory>
#include <stdexcept>
#include <type_traits>

#include <xloss/call/erased_kernels.hpp>
#include <xloss/loss/interface.hpp>

namespace xloss {
namespace detail {

/// The kernels of an `any_loss`. They hold no state, so its copies share them.
struct shared_kernels {
    using formula_type = unknown_formula;

    std::shared_ptr<const erased_kernels> held;

    template <class Reduction, class T, class Elements, bool MaySpill = true>
    void run(call& c) const {
        table().run(c);
    }

    bool has_statistics() const { return table().formula().whole.reduces_batch; }

    template <class T, class Elements>
    row_count count(call& c) const {
        return table().count(c);
    }

    template <divisor By = divisor::one, class Elements = void>
    const erased_kernels& table() const {
        if (!held) fail<std::logic_error>("this any_loss is empty. Assign it a loss from make_loss first");
        return *held;
    }

    template <divisor By, class Elements>
    std::shared_ptr<const erased_kernels> shared_table() const {
        return {held, &table()};
    }
};

template <class Loss, class Reduction, class Strategy>
concept has_policies = std::is_same_v<typename Loss::reduction_type, Reduction> &&
    std::is_same_v<typename Loss::strategy_type, Strategy>;

}  // namespace detail

/// Any loss of these policies, with the same calls and the same bits. The compiler checks a call's policies
/// and array types. Its inputs are checked when it runs, and it throws if they are not the formula's.
///
/// The kernels are compiled where a loss is put into it, for the instruction set of that file. A file that
/// only calls it compiles none.
template <reduction_policy Reduction = reduction::AUTO, strategy_policy Strategy = strategy::one_device>
class any_loss
    : public detail::loss_interface<Reduction, Strategy, detail::array_front_end<detail::shared_kernels>>,
      detail::loss_operators::no_arithmetic {
    using checked = std::bool_constant<detail::policies_are_right<Reduction, Strategy>()>;

public:
    /// An empty one, whose calls throw.
    XLOSS_PER_ISA any_loss() : any_loss::loss_interface(detail::shared_kernels{}) {}

    template <class Loss>
    requires detail::made_loss<Loss> || formula<Loss> || std::is_same_v<Loss, detail::refused_loss>
    // NOLINTNEXTLINE(google-explicit-constructor): a loss is an any_loss
    any_loss(const Loss& loss) : any_loss::loss_interface(detail::shared_kernels{kernels_of(loss)}) {}

    /// Whether it holds a loss.
    explicit operator bool() const { return this->front_end().kernels.held != nullptr; }

private:
    template <class Loss>
    static std::shared_ptr<const detail::erased_kernels> kernels_of([[maybe_unused]] const Loss& loss) {
        if constexpr (detail::has_policies<Loss, Reduction, Strategy>) {
            return loss.kernel_table();
        } else {
            static_assert(std::is_same_v<Loss, detail::refused_loss>,
                          "an any_loss holds a loss with its own reduction and strategy. Write "
                          "make_loss<Reduction, Strategy>(formula), with those of the any_loss");
            return nullptr;
        }
    }
};

template <detail::made_loss Loss>
any_loss(const Loss&) -> any_loss<typename Loss::reduction_type, typename Loss::strategy_type>;

}  // namespace xloss
