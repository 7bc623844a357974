#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <xloss/storage/damaged_file.hpp>
#include <xloss/storage/decimal.hpp>
#include <xloss/storage/file.hpp>
#include <xloss/storage/safetensors_format.hpp>
#include <xloss/storage/safetensors_header.hpp>
#include <xloss/storage/stored_tensor.hpp>
#include <xloss/storage/utf8.hpp>
#include <xloss/support/fail.hpp>

namespace xloss::detail {

/// A safetensors file that has been checked in full. It stays readable if it is deleted or replaced by a
/// rename. Threads may share it.
class safetensors_reader {
public:
    /// Checks the header, and the checksum if there is one. Throws `damaged_file`; `std::system_error` if the
    /// file cannot be read; or `std::runtime_error` if it is sound and of no use: it has a later format or a
    /// dtype of under a byte, or another program changed it and kept the old checksum.
    explicit safetensors_reader(const std::filesystem::path& path) : safetensors_reader(path, unchecked{}) {
        auto header = read_header();
        meta_ = std::move(header.meta);
        check_format();
        for (const auto& [name, claim] : header.tensors) add_tensor(name, claim);
        check_coverage(size_ - data_start_);
        check_contents(header.is_ours);
    }

    const std::filesystem::path& path() const { return file_.path(); }

    /// In order of name.
    const std::vector<tensor_header>& tensors() const { return tensors_; }

    /// With the format and the checksum, if the file has them.
    const metadata& meta() const { return meta_; }

    /// Throws `std::invalid_argument` unless there is such a tensor and `into` has exactly its size.
    void read(std::string_view name, std::span<std::byte> into) const {
        const auto found = std::partition_point(tensors_.begin(), tensors_.end(),
                                                [&](const auto& tensor) { return name > tensor.name; });
        if (found == tensors_.end() || found->name != name) {
            fail(file_.path(), " has no tensor ", excerpt(std::string(name)));
        }
        const auto [begin, end] = extents_[static_cast<std::size_t>(found - tensors_.begin())];
        if (into.size() != end - begin) {
            fail("tensor ", excerpt(found->name), " of ", file_.path(), " has ", end - begin,
                 " bytes, and cannot be read into ", into.size());
        }
        read_at(data_start_ + begin, into);
    }

    /// The checksum in a file's header, without a look at the rest. Empty if it has none or cannot be read.
    static std::string stated_checksum(const std::filesystem::path& path) try {
        return safetensors_reader(path, unchecked{}).read_header().meta[safetensors::checksum_key];
    } catch (const std::runtime_error&) {
        return {};
    }

private:
    struct unchecked {};

    safetensors_reader(const std::filesystem::path& path, unchecked /*tag*/)
        : file_(file::open(path, O_RDONLY | O_NONBLOCK)) {  // a pipe must not keep it waiting
        const struct stat status = file_.status();
        if (!S_ISREG(status.st_mode)) fail_to("read", path, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
        size_ = static_cast<std::uint64_t>(status.st_size);
    }

    template <class... Parts>
    [[noreturn]] void damaged(const Parts&... cause) const {
        fail_damaged(file_.path(), cause...);
    }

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
        return safetensors::header_parser::parse(text, file_.path());
    }

    void check_format() const {
        const auto stated = meta_.find(safetensors::format_key);
        if (stated == meta_.end()) return;
        const std::uint64_t format = parse_decimal(stated->second).value_or(0);
        if (format == 0) damaged("there is no format ", excerpt(stated->second));
        if (format > safetensors::format) {
            fail<std::runtime_error>(file_.path(), " has format ", format, ", and this xloss reads format ",
                                     safetensors::format, ". Open it with a later version of xloss");
        }
    }

    void add_tensor(const std::string& name, const safetensors::claim& claim) {
        if (!claim.type || !claim.shape || !claim.offsets || claim.offsets->size() != 2) {
            damaged("tensor ", excerpt(name), " lacks a dtype, a shape or a pair of offsets");
        }
        const std::string& type_name = *claim.type;
        if (type_name == "F4" || type_name == "F6_E2M3" || type_name == "F6_E3M2") {
            fail<std::runtime_error>("tensor ", excerpt(name), " of ", file_.path(), " has the dtype ",
                                     type_name,
                                     ", and xloss reads only whole bytes. Save it in a wider type");
        }
        const auto type = dtype_named(type_name);
        if (!type) damaged("tensor ", excerpt(name), " has the unknown dtype ", excerpt(type_name));

        const tensor_header tensor{name, *type, *claim.shape};
        const std::uint64_t begin = claim.offsets->front(), end = claim.offsets->back();
        if (begin > end || byte_count(tensor) != end - begin) {
            damaged("tensor ", excerpt(name), " lies from byte ", begin, " to ", end,
                    ", which is not the size of ", type_name, '[', joined_extents(tensor), ']');
        }
        tensors_.push_back(tensor);
        extents_.emplace_back(begin, end);
    }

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
        fail<std::runtime_error>(file_.path(), " was changed and saved by another program, with its old ",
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
