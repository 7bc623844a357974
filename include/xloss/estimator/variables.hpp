#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <xloss/array/array.hpp>
#include <xloss/estimator/named_tensor.hpp>
#include <xloss/formula/node.hpp>
#include <xloss/storage/safetensors_format.hpp>
#include <xloss/storage/utf8.hpp>
#include <xloss/support/list_names.hpp>

namespace xloss {

/// What a training step does to a variable. By default an optimizer trains it.
struct variable_role {
    enum { trained, frozen, averaged } treatment = trained;
    double momentum = 0;
};

/// The variable is saved and restored, and only hooks change it.
inline constexpr variable_role non_trainable{variable_role::frozen};

/// A running statistic, as of batch normalisation. In place of a gradient, `backward` writes a sum over its
/// micro-batch's examples. The variable then moves to their mean over the step, by `1 - momentum` of the way.
constexpr variable_role moving_average(double momentum) {
    if (!(momentum >= 0 && momentum <= 1))
        detail::fail("a moving average's momentum is ", momentum, ", not in [0, 1]");
    return {variable_role::averaged, momentum};
}

/// What a model's `variables` is given: `visit("hidden/weights", array)` names one variable.
class variable_visitor {
public:
    using receiver = std::function<void(std::string_view, detail::dtype, const detail::layout&, std::byte*,
                                        variable_role)>;

    explicit variable_visitor(receiver receive) : receive_(std::move(receive)) {}

    /// Takes memory whose element type only the run knows, as that of a LibTorch tensor.
    const receiver& untyped() const { return receive_; }

    /// Takes an array that owns its elements, or a single number.
    template <class A>
    void operator()(std::string_view name, A&& variable, variable_role role = {}) const {
        if constexpr (std::is_lvalue_reference_v<A> && std::is_arithmetic_v<std::remove_reference_t<A>>) {
            (*this)(name, view(&variable, {}), role);
        } else if constexpr (detail::writable<A>) {
            using traits = detail::source_of<A>;
            const detail::layout where = traits::layout_of(variable);
            auto* const first = where.shape.count() == 0 ? nullptr : traits::origin(variable);
            receive_(name, detail::dtype_of<detail::element_t<A>>, where, reinterpret_cast<std::byte*>(first),
                     role);
        } else {
            static_assert(
                detail::never<A>,
                "a variable is a number or an array in memory that can be written: a member such as an "
                "xtensor, an Eigen matrix or a std::vector. Do not declare variables(visit) const");
        }
    }

private:
    receiver receive_;
};

/// A variable as a hook sees it. Beside a view's indices, it has those of a range: all its elements, in the
/// order in which they lie in memory.
template <class T>
class variable_view : public view<T> {
public:
    using view<T>::view;

    std::size_t size() const { return this->shape().count(); }
    T& operator[](std::size_t index) const { return this->data()[index]; }
    T* begin() const { return this->data(); }
    T* end() const { return this->data() + size(); }
};

namespace detail {

template <class T>
struct source<variable_view<T>> : source<view<T>> {};
template <class T>
struct source<const variable_view<T>> : source<view<T>> {};

/// The tensors of a file that are not variables have names that start with this.
inline constexpr std::string_view reserved_prefix = "xloss.";

struct variable : named_tensor {
    variable_role role;

    bool is_trained() const { return role.treatment == variable_role::trained; }
    bool is_frozen() const { return role.treatment == variable_role::frozen; }
};

template <class Model>
concept has_variables = requires(Model& model, variable_visitor& visit) {
    model.variables(visit);
};

inline void check_variable(const variable& added) {
    check_utf8("the variable name", added.name);
    const auto refuse = [&](const auto&... why) { fail("the variable \"", added.name, "\" ", why...); };
    if (added.name.empty() || added.name.starts_with(reserved_prefix)) {
        refuse("needs a name that is not empty and does not start with ", reserved_prefix);
    }
    if (added.name == safetensors::metadata_key) refuse("has a name that safetensors reserves");
    if (added.count() != 0 && !is_dense(added.where))
        refuse("has gaps between its elements: pass a whole array");
    if (!added.is_frozen() && added.type != dtype_of<float> && added.type != dtype_of<double>) {
        refuse("holds ", name_of(added.type),
               ", but only float and double are trained: mark it xl::non_trainable");
    }
}

/// A model's variables, in its order, with an index by name.
class variable_list : public std::vector<variable> {
public:
    variable_list() = default;

    /// Throws unless the variables can be trained and saved.
    template <has_variables Model>
    explicit variable_list(Model& model) {
        variable_visitor visit([this](std::string_view name, dtype type, const layout& where,
                                      std::byte* first, variable_role role) {
            push_back({{std::string(name), type, where, first}, role});
        });
        model.variables(visit);
        check_and_index();
    }

    const std::vector<std::string>& names() const { return names_; }

    const variable& at(std::string_view name) const {
        const auto found = positions_.find(name);
        if (found == positions_.end())
            fail("there is no variable \"", name, "\". The model has: ", list_names(*this, &variable::name));
        return (*this)[found->second];
    }

    /// The ascending positions of the variables whose names start with one of `prefixes`, and which are not
    /// frozen. Throws if a prefix has none, with a message that begins with `use`.
    std::vector<std::size_t> trainable_under(const std::vector<std::string>& prefixes,
                                             const char* use) const {
        std::set<std::size_t> found;
        for (const std::string& prefix : prefixes) {
            bool matches = false;
            for (auto next = positions_.lower_bound(prefix);
                 next != positions_.end() && next->first.starts_with(prefix); ++next) {
                if ((*this)[next->second].is_frozen()) continue;
                found.insert(next->second);
                matches = true;
            }
            if (matches) continue;
            fail(use, " the variables whose names start with \"", prefix,
                 "\", but no trainable one does. The model has: ", list_names(*this, &variable::name));
        }
        return {found.begin(), found.end()};
    }

private:
    void check_and_index() {
        std::map<const std::byte*, const variable*> by_address;
        for (const variable& each : *this) {
            check_variable(each);
            if (!positions_.emplace(each.name, names_.size()).second)
                fail("the variable \"", each.name, "\" is named twice");
            names_.push_back(each.name);
            const auto [other, is_new] = by_address.emplace(each.data, &each);
            if (is_new || each.data == nullptr) continue;
            fail("the variable \"", each.name, "\" is the same array as \"", other->second->name, '"');
        }
    }

    std::vector<std::string> names_;
    std::map<std::string, std::size_t, std::less<>> positions_;
};

/// Throws unless a model and its copy have variables of their own.
inline void check_unshared(const variable_list& original, const variable_list& copy) {
    for (std::size_t v = 0; v < std::min(original.size(), copy.size()); ++v) {
        if (copy[v].data == nullptr || copy[v].data != original[v].data) continue;
        fail("a copy of the model shares the variable \"", copy[v].name,
             "\" with the original. Make the array a member that owns its elements, or if it never changes, "
             "do not visit it");
    }
}

/// Calls `visit` with a pointer to `memory`, as elements of the type of `v`, which holds floats or doubles.
auto with_reals(const variable& v, std::byte* memory, auto visit) {
    if (v.type == dtype_of<float>) return visit(reinterpret_cast<float*>(memory));
    return visit(reinterpret_cast<double*>(memory));
}

/// A variable's elements. Throws unless they are `T`s.
template <class T>
variable_view<T> view_of(const variable& v) {
    constexpr dtype asked = dtype_of<std::remove_const_t<T>>;
    if (v.type != asked)
        fail("the variable \"", v.name, "\" holds ", name_of(v.type), ", not ", name_of(asked));
    return {reinterpret_cast<T*>(v.data), v.where.shape,
            std::span(v.where.strides.data(), v.where.shape.rank())};
}

}  // namespace detail
}  // namespace xloss
