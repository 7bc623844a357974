#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <xloss/storage/decimal.hpp>
#include <xloss/storage/file.hpp>
#include <xloss/storage/safetensors_format.hpp>
#include <xloss/storage/utf8.hpp>
#include <xloss/support/fail.hpp>

namespace xloss {

/// A file is truncated, malformed or absurd in size, or fails its checksum. Trying again will not help.
/// A file that is missing, forbidden or of a later format is not damaged.
/// It is exported, so that it can be caught across shared libraries, even under `-fvisibility=hidden`.
struct [[gnu::visibility("default")]] damaged_file : std::runtime_error {
    using std::runtime_error::runtime_error;
};

}  // namespace xloss

namespace xloss::detail {
namespace safetensors {

[[noreturn]] void fail_damaged(const std::filesystem::path& path, const auto&... cause) {
    fail<damaged_file>(path, " is damaged: ", cause...);
}

/// The fields that a header gives for a tensor, before they are validated.
struct tensor_fields {
    std::optional<std::string> type;
    std::optional<std::vector<std::size_t>> shape, offsets;
};

struct parsed_header {
    std::map<std::string, tensor_fields> tensors;
    metadata meta;
    bool is_ours = false;  // no other program has saved the file since
};

/// A SAX parser, which stops at the first token that has no place in a header. A DOM would hide repeated
/// keys, and would be built in full however deeply it nests. Like the reference reader, it skips a tensor's
/// unknown fields.
class header_parser final : nlohmann::json::json_sax_t {
public:
    /// Throws `damaged_file`, naming `path`.
    static parsed_header parse(const std::string& text, const std::filesystem::path& path) {
        const std::size_t start = text.find_first_not_of(" \t\n\r");
        if (start == text.npos || text[start] != '{')
            fail_damaged(path, "its header does not start with '{'");
        // The JSON library would take a zero byte for the end of the text.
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
    tensor_fields* tensor_ = nullptr;
    std::vector<std::size_t>* list_ = nullptr;
};

}  // namespace safetensors

/// A safetensors file that has been checked in full. It stays readable if it is deleted or replaced by a
/// rename. Threads may share it.
class safetensors_reader {
public:
    /// Checks the header, and the checksum if there is one. Throws `damaged_file`; `std::system_error` if the
    /// file cannot be read; or `std::runtime_error` if it is intact but unusable: it has a later format or a
    /// dtype of under a byte, or another program changed it and kept the old checksum.
    explicit safetensors_reader(const std::filesystem::path& path) : safetensors_reader(path, unchecked{}) {
        auto header = read_header();
        meta_ = std::move(header.meta);
        check_format();
        for (const auto& [name, fields] : header.tensors) add_tensor(name, fields);
        check_coverage(size_ - data_start_);
        check_contents(header.is_ours);
    }

    const std::filesystem::path& path() const { return file_.path(); }

    /// They are sorted by name.
    const std::vector<tensor_header>& tensors() const { return tensors_; }

    /// It includes the format and the checksum, if the file has them.
    const metadata& meta() const { return meta_; }

    /// Throws `std::invalid_argument` unless there is such a tensor and `into` has exactly its size.
    void read(std::string_view name, std::span<std::byte> into) const {
        const auto found = std::partition_point(tensors_.begin(), tensors_.end(),
                                                [&](const auto& tensor) { return name > tensor.name; });
        if (found == tensors_.end() || found->name != name) {
            fail(path(), " has no tensor ", excerpt(std::string(name)));
        }
        const auto [begin, end] = extents_[static_cast<std::size_t>(found - tensors_.begin())];
        if (into.size() != end - begin) {
            fail("tensor ", excerpt(found->name), " of ", path(), " has ", end - begin,
                 " bytes, and cannot be read into ", into.size());
        }
        read_at(data_start_ + begin, into);
    }

    /// The checksum in a file's header, unverified. It is empty if the file has none or cannot be read.
    static std::string stated_checksum(const std::filesystem::path& path) try {
        return safetensors_reader(path, unchecked{}).read_header().meta[safetensors::checksum_key];
    } catch (const std::runtime_error&) {
        return {};
    }

private:
    struct unchecked {};

    safetensors_reader(const std::filesystem::path& path, unchecked /*tag*/)
        : file_(file::open(path, O_RDONLY | O_NONBLOCK)) {  // opening a FIFO must not block
        const struct stat status = file_.status();
        if (!S_ISREG(status.st_mode)) fail_to("read", path, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
        size_ = static_cast<std::uint64_t>(status.st_size);
    }

    [[noreturn]] void damaged(const auto&... cause) const { safetensors::fail_damaged(path(), cause...); }

    void read_at(std::uint64_t offset, std::span<std::byte> into) const {
        if (!file_.read_at(offset, into)) damaged("it was truncated while it was open");
    }

    safetensors::parsed_header read_header() {
        std::uint64_t length = 0;
        if (size_ < sizeof length) damaged("it is truncated, to ", size_, " bytes");
        read_at(0, std::as_writable_bytes(std::span(&length, 1)));
        if (length > safetensors::max_header_bytes) {
            damaged("its header claims ", length, " bytes, and the limit is ", safetensors::max_header_bytes,
                    ". Is it a safetensors file?");
        }
        data_start_ = sizeof length + length;
        if (size_ < data_start_) damaged("it is truncated, to ", size_, " bytes, within its header");
        std::string text(length, ' ');
        read_at(sizeof length, std::as_writable_bytes(std::span(text)));
        return safetensors::header_parser::parse(text, path());
    }

    void check_format() const {
        const auto stated = meta_.find(safetensors::format_key);
        if (stated == meta_.end()) return;
        const std::uint64_t format = parse_decimal(stated->second).value_or(0);
        if (format == 0) damaged("there is no format ", excerpt(stated->second));
        if (format > safetensors::format) {
            fail<std::runtime_error>(path(), " has format ", format, ", and this xloss reads format ",
                                     safetensors::format, ". Open it with a later version of xloss");
        }
    }

    void add_tensor(const std::string& name, const safetensors::tensor_fields& fields) {
        if (!fields.type || !fields.shape || !fields.offsets || fields.offsets->size() != 2) {
            damaged("tensor ", excerpt(name), " lacks a dtype, a shape or a pair of offsets");
        }
        const std::string& type_name = *fields.type;
        if (type_name == "F4" || type_name == "F6_E2M3" || type_name == "F6_E3M2") {
            fail<std::runtime_error>("tensor ", excerpt(name), " of ", path(), " has the dtype ", type_name,
                                     ", and xloss reads only whole bytes. Save it in a wider type");
        }
        const auto type = dtype_named(type_name);
        if (!type) damaged("tensor ", excerpt(name), " has the unknown dtype ", excerpt(type_name));

        const tensor_header tensor{name, *type, *fields.shape};
        const std::uint64_t begin = fields.offsets->front(), end = fields.offsets->back();
        if (begin > end || byte_count(tensor) != end - begin) {
            damaged("tensor ", excerpt(name), " lies from byte ", begin, " to ", end,
                    ", which is not the size of ", describe(tensor));
        }
        tensors_.push_back(tensor);
        extents_.emplace_back(begin, end);
    }

    /// The tensors must tile the data, with no gap and no overlap.
    void check_coverage(std::uint64_t data_size) const {
        auto in_order = extents_;
        std::sort(in_order.begin(), in_order.end());
        std::uint64_t covered = 0;
        for (const auto& [begin, end] : in_order) {
            if (begin != covered) {
                damaged("its tensors ", begin < covered ? "overlap" : "leave a gap", " at byte ",
                        std::min(begin, covered), " of the data");
            }
            covered = end;
        }
        if (covered > data_size)
            damaged("it is truncated, to ", data_size, " of ", covered, " bytes of data");
        if (covered < data_size) damaged("it has ", data_size - covered, " bytes after its last tensor");
    }

    void check_contents(bool is_ours) const {
        using safetensors::checksum_key;
        const auto stated = meta_.find(checksum_key);
        if (stated == meta_.end()) {
            if (is_ours) damaged("xloss wrote it, and its checksum is missing");
            return;
        }
        const std::string found = checksum_of_contents();
        if (found == stated->second) return;
        if (is_ours) damaged("its checksum is ", found, " and should be ", excerpt(stated->second));
        fail<std::runtime_error>(path(), " was changed and saved by another program, with its old ",
                                 "checksum. If that was meant, save it without the metadata key \"",
                                 checksum_key, '"');
    }

    std::string checksum_of_contents() const {
        safetensors::checksum sum(meta_);
        std::vector<std::byte> buffer;
        for (std::size_t i = 0; i < tensors_.size(); ++i) {
            sum.begin(tensors_[i]);
            for (auto [at, end] = extents_[i]; at < end; at += buffer.size()) {
                buffer.resize(std::min<std::uint64_t>(safetensors::piece_bytes, end - at));
                read_at(data_start_ + at, buffer);
                sum.add(buffer);
            }
        }
        return sum.text();
    }

    file file_;
    metadata meta_;
    std::vector<tensor_header> tensors_;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> extents_;  // of each tensor, from `data_start_`
    std::uint64_t size_ = 0, data_start_ = 0;
};

}  // namespace xloss::detail
