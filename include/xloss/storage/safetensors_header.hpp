#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>
#include <xloss/storage/damaged_file.hpp>
#include <xloss/storage/safetensors_format.hpp>
#include <xloss/storage/utf8.hpp>

namespace xloss::detail::safetensors {

/// What a header says of a tensor, which may be incomplete or untrue.
struct claim {
    std::optional<std::string> type;
    std::optional<std::vector<std::size_t>> shape, offsets;
};

struct parsed_header {
    std::map<std::string, claim> tensors;
    metadata meta;
    bool is_ours = false;  // no other program has saved the file since
};

/// Takes the JSON token by token, and stops at the first that has no place in a header. A whole document
/// would hide repeated keys, and would be built in full however deep it was. Like the reference reader, it
/// skips a tensor's unknown fields.
class header_parser final : nlohmann::json::json_sax_t {
public:
    /// Throws `damaged_file`, naming `path`.
    static parsed_header parse(const std::string& text, const std::filesystem::path& path) {
        const std::size_t start = text.find_first_not_of(" \t\n\r");
        if (start == text.npos || text[start] != '{')
            fail_damaged(path, "its header does not start with '{'");
        // The JSON library would take one for the end of the text.
        if (text.find('\0') != text.npos) fail_damaged(path, "its header holds a zero byte");
        header_parser parser(path);
        nlohmann::json::sax_parse(text, static_cast<nlohmann::json::json_sax_t*>(&parser));
        const std::string_view unpadded(text.data(), text.find_last_not_of(' ') + 1);
        const metadata& meta = parser.result_.meta;
        parser.result_.is_ours =
            unpadded.ends_with(signature) && (meta.contains(format_key) || meta.contains(checksum_key));
        return std::move(parser.result_);
    }

private:
    enum class inside { nothing, header, metadata, tensor, list };

    explicit header_parser(const std::filesystem::path& path) : path_(path) {}

    bool key(std::string& text) override {
        if (skipped_depth_ == 0) (where_ == inside::header ? name_ : field_) = text;
        return true;
    }

    bool start_object(std::size_t) override {
        if (skips()) return skip_nested();
        if (where_ == inside::nothing) return enter(inside::header);
        if (where_ != inside::header) unexpected("a nested object");
        if (name_ == metadata_key) {
            if (std::exchange(has_meta_, true)) repeated(name_);
            return enter(inside::metadata);
        }
        const auto [at, is_new] = result_.tensors.try_emplace(name_);
        if (!is_new) repeated(name_);
        tensor_ = &at->second;
        return enter(inside::tensor);
    }

    bool start_array(std::size_t) override {
        if (skips()) return skip_nested();
        if (where_ != inside::tensor || field_ == "dtype") unexpected("a list");
        list_ = &set_once(field_ == "shape" ? tensor_->shape : tensor_->offsets, field_);
        return enter(inside::list);
    }

    bool string(std::string& text) override {
        if (where_ == inside::metadata) {
            if (!result_.meta.emplace(field_, text).second) repeated(field_);
        } else if (where_ == inside::tensor && field_ == "dtype") {
            set_once(tensor_->type, field_) = text;
        } else {
            skip("a string");
        }
        return true;
    }

    bool number_unsigned(std::uint64_t number) override {
        if (where_ != inside::list) return skip("a number");
        if (list_->size() == max_axes) {
            fail_damaged(path_, "the ", field_, " of ", excerpt(name_), " has over ", max_axes, " entries");
        }
        list_->push_back(number);
        return true;
    }

    bool null() override {
        if (where_ != inside::header || name_ != metadata_key) return skip("null");
        if (std::exchange(has_meta_, true)) repeated(name_);
        return true;
    }

    bool end_object() override { return leave_for(inside::header); }
    bool end_array() override { return leave_for(inside::tensor); }
    bool boolean(bool) override { return skip("true or false"); }
    bool binary(binary_t&) override { unexpected("binary data"); }
    bool number_integer(std::int64_t) override { return skip("a negative number"); }
    bool number_float(double, const std::string&) override { return skip("a fraction or a huge number"); }

    bool parse_error(std::size_t position, const std::string&, const nlohmann::json::exception&) override {
        fail_damaged(path_, "its header is not valid JSON, at byte ", position);
    }

    bool enter(inside place) {
        where_ = place;
        return true;
    }

    bool leave_for(inside place) {
        if (skipped_depth_ == 0) return enter(place);
        --skipped_depth_;
        return true;
    }

    /// Whether the parser is within a field that it does not know.
    bool skips() const {
        return where_ == inside::tensor && field_ != "dtype" && field_ != "shape" && field_ != "data_offsets";
    }

    bool skip_nested() {
        ++skipped_depth_;
        return true;
    }

    bool skip(const char* what) const {
        if (!skips()) unexpected(what);
        return true;
    }

    template <class T>
    T& set_once(std::optional<T>& slot, const std::string& name) const {
        if (slot) repeated(name);
        return slot.emplace();
    }

    [[noreturn]] void repeated(const std::string& name) const {
        fail_damaged(path_, "its header repeats the key ", excerpt(name));
    }

    [[noreturn]] void unexpected(const char* what) const {
        fail_damaged(path_, "its header has ", what, " where none belongs, under ", excerpt(name_));
    }

    const std::filesystem::path& path_;
    parsed_header result_;
    inside where_ = inside::nothing;
    std::string name_, field_;       // the latest keys, at the first level and the second
    std::size_t skipped_depth_ = 0;  // the objects and lists that are open within an unknown field
    bool has_meta_ = false;
    claim* tensor_ = nullptr;
    std::vector<std::size_t>* list_ = nullptr;
};

}  // namespace xloss::detail::safetensors
