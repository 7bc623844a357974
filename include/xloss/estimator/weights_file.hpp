#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <xloss/estimator/variables.hpp>
#include <xloss/storage/decimal.hpp>
#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

namespace xloss::detail {

inline constexpr char step_key[] = "xloss.step";

/// What a file is to hold.
struct file_contents {
    std::vector<tensor_ref> tensors;
    metadata meta;

    std::vector<stored_tensor> stored() const {
        std::vector<stored_tensor> all;
        for (const tensor_ref& each : tensors) {
            all.push_back({each.header(), each.bytes()});
            if (each.is_row_major()) continue;
            all.back().reorder = [&each](std::size_t offset, std::span<std::byte> into) {
                each.read(offset, into);
            };
        }
        return all;
    }
};

inline void write_tensors(const std::filesystem::path& path, const file_contents& contents,
                          const std::function<void(const std::string&)>& before_commit = {}) {
    write_safetensors(path, contents.stored(), contents.meta, before_commit);
}

/// A checkpoint or an export, found to be sound.
class weights_file {
public:
    explicit weights_file(const std::filesystem::path& where) : reader_(where) {}

    const std::filesystem::path& path() const { return reader_.path(); }
    const std::vector<tensor_header>& tensors() const { return reader_.tensors(); }

    const metadata& meta() const { return reader_.meta(); }
    bool has_checksum() const { return meta().contains(safetensors::checksum_key); }

    /// A number in the metadata.
    std::optional<std::uint64_t> number(const std::string& key) const {
        const auto found = reader_.meta().find(key);
        return found == reader_.meta().end() ? std::nullopt : parse_decimal(found->second);
    }

    /// Throws unless the tensors that `belongs` picks by name are exactly `wanted`, in type and shape too.
    template <std::derived_from<tensor_ref> Tensor>
    void check_holds(const std::vector<Tensor>& wanted, const char* owner, auto belongs) const {
        const auto refuse = [&](const auto&... why) {
            fail<std::runtime_error>(path(), " is from another ", owner, ": ", why...,
                                     ". Nothing was changed");
        };
        std::map<std::string_view, const tensor_header*> unused;
        for (const tensor_header& each : tensors()) {
            if (belongs(each.name)) unused.emplace(each.name, &each);
        }
        for (const tensor_ref& each : wanted) {
            const auto found = unused.extract(each.name);
            if (!found) refuse("it has no \"", each.name, '"');
            if (*found.mapped() == each.header()) continue;
            refuse("its \"", each.name, "\" is ", describe(*found.mapped()), " and ours is ",
                   describe(each.header()));
        }
        if (!unused.empty()) refuse("it also has \"", unused.begin()->first, '"');
    }

    void check_variables(const variable_list& variables) const {
        check_holds(variables, "model",
                    [](const std::string& name) { return !name.starts_with(reserved_prefix); });
    }

    bool holds_variables(const variable_list& variables) const try {
        check_variables(variables);
        return true;
    } catch (const std::runtime_error&) {
        return false;
    }

    /// `into` must have the header of one of the tensors.
    void read(const tensor_ref& into) const {
        if (into.is_row_major()) return reader_.read(into.name, into.bytes());
        owned_tensor in_order(into.header());
        reader_.read(into.name, in_order.ref().bytes());
        into.write(0, in_order.ref().bytes());
    }

    /// Changes nothing unless the file is of this model.
    void read_variables(const variable_list& variables) const {
        check_variables(variables);
        for (const variable& each : variables) read(each);
    }

private:
    safetensors_reader reader_;
};

/// Writes the variables of `source`, which pass through `variables`, and their step.
inline void write_export(const weights_file& source, const variable_list& variables,
                         const std::filesystem::path& to) {
    source.read_variables(variables);
    metadata meta;
    if (const auto step = source.number(step_key)) meta[step_key] = std::to_string(*step);
    write_tensors(to, {{variables.begin(), variables.end()}, std::move(meta)});
}

}  // namespace xloss::detail
