#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <xloss/estimator/variables.hpp>
#include <xloss/torch/tensor.hpp>

// A module's `forward` changes its buffers and depends on its mode, so threads cannot share one. Each call
// borrows a copy, whose parameters lie in the memory of the original's.

namespace xloss::detail::libtorch {

/// Gives this thread LibTorch's one default generator, with a seed, and then puts its state back.
class seeded_generator {
public:
    explicit seeded_generator(std::uint64_t seed) : turn_(mutex()), before_(generator_.get_state()) {
        generator_.set_current_seed(seed);
        seeded_ = generator_.get_state();
    }

    seeded_generator(const seeded_generator&) = delete;
    ~seeded_generator() { generator_.set_state(before_); }

    bool has_drawn() const { return !generator_.get_state().equal(seeded_); }

private:
    [[gnu::visibility("default")]] static std::mutex& mutex() {
        static std::mutex only;
        return only;
    }

    std::lock_guard<std::mutex> turn_;
    at::Generator generator_ = at::detail::getDefaultCPUGenerator();
    at::Tensor before_, seeded_;
};

/// A parameter or a buffer, under its name in Python's `state_dict`.
struct module_tensor {
    std::string name;
    at::Tensor tensor;
    bool is_buffer;

    /// Whether it is a buffer with this name in its own module.
    bool is_buffer_called(const std::string& last) const {
        return is_buffer && ('.' + name).ends_with('.' + last);
    }

    /// Normalisation layers move these towards each micro-batch's statistics.
    bool is_running_statistic() const {
        return is_buffer_called("running_mean") || is_buffer_called("running_var");
    }

    bool is_trained() const { return !is_buffer && tensor.requires_grad(); }

    variable_role role() const {
        return is_trained() ? variable_role{} : is_running_statistic() ? moving_average(0) : non_trainable;
    }
};

/// A tensor that is registered twice, as a tied weight is, comes once, under its first name.
inline std::vector<module_tensor> tensors_of(const torch::nn::Module& module) {
    std::vector<module_tensor> all;
    std::set<const void*> seen;
    for (const bool are_buffers : {false, true}) {
        for (const auto& each : are_buffers ? module.named_buffers() : module.named_parameters()) {
            const at::Tensor& tensor = each.value();
            if (!tensor.defined() || !seen.insert(tensor.unsafeGetTensorImpl()).second) continue;
            if (!tensor.is_cpu() || !is_plain(tensor) || !dtype_from(tensor.scalar_type())) {
                fail("the module's \"", each.key(), "\" is a ", tensor.toString(),
                     ", but an estimator takes dense CPU tensors of real numbers or integers");
            }
            all.push_back({each.key(), tensor, are_buffers});
        }
    }
    return all;
}

/// A module, with its tensors. `Holder` is a `ModuleHolder` or a `shared_ptr`.
template <class Holder>
struct module_instance {
    Holder module;
    std::vector<module_tensor> tensors = tensors_of(*module);
};

/// A new module with copies of the tensors of `original`. It leaves the generator as
/// it was.
template <class Holder>
module_instance<Holder> make_like(const module_instance<Holder>& original,
                                  const std::function<Holder()>& make) {
    const auto is_same = [](const module_tensor& a, const module_tensor& b) {
        return a.tensor.is_same(b.tensor);
    };
    if (!std::ranges::equal(tensors_of(*original.module), original.tensors, is_same))
        fail(
            "a layer or a tensor of a torch_model's module was replaced. Replace it in the function that "
            "makes the module");
    const seeded_generator untouched(0);
    module_instance<Holder> made{make()};
    if (&*made.module == &*original.module)
        fail("a torch_model's function must make a new module at each call, but it returned the same one");
    const auto is_alike = [](const module_tensor& a, const module_tensor& b) {
        return a.name == b.name && a.tensor.sizes() == b.tensor.sizes();
    };
    if (!std::equal(made.tensors.begin(), made.tensors.end(), original.tensors.begin(),
                    original.tensors.end(), is_alike))
        fail("a torch_model's function made a module whose tensors differ from its first in name or shape");
    for (std::size_t i = 0; i < made.tensors.size(); ++i) {
        const at::Tensor &ours = made.tensors[i].tensor, &theirs = original.tensors[i].tensor;
        if (ours.is_same(theirs)) {
            fail("a torch_model's function must make a new module at each call, but its modules share \"",
                 made.tensors[i].name, '"');
        }
        ours.set_requires_grad(false);
        ours.set_data(theirs.detach().clone());
        ours.set_requires_grad(theirs.requires_grad());
    }
    return made;
}

/// Lends copies of a module, one for each call of `forward` whose outputs are alive.
template <class Holder>
class module_pool : public std::enable_shared_from_this<module_pool<Holder>> {
public:
    using instance = module_instance<Holder>;

    /// A copy that reads the parameters of `original`, which is always the same, and starts from its buffers.
    std::shared_ptr<instance> borrow(const instance& original, const std::function<Holder()>& make) {
        std::unique_ptr<instance> copy = take();
        if (!copy) copy = std::make_unique<instance>(make_like(original, make));
        for (std::size_t i = 0; i < original.tensors.size(); ++i) {
            const at::Tensor &ours = copy->tensors[i].tensor, &theirs = original.tensors[i].tensor;
            if (original.tensors[i].is_buffer) {
                ours.detach().copy_(theirs.detach());
            } else if (ours.data_ptr() != theirs.data_ptr()) {
                ours.set_data(theirs);
            }
        }
        return {copy.release(), [pool = this->shared_from_this()](instance* returned) {
                    const std::lock_guard lock(pool->mutex_);
                    pool->idle_.emplace_back(returned);
                }};
    }

private:
    std::unique_ptr<instance> take() {
        const std::lock_guard lock(mutex_);
        if (idle_.empty()) return nullptr;
        std::unique_ptr<instance> last = std::move(idle_.back());
        idle_.pop_back();
        return last;
    }

    std::mutex mutex_;
    std::vector<std::unique_ptr<instance>> idle_;
};

}  // namespace xloss::detail::libtorch
