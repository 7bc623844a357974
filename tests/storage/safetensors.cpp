#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "../catch.hpp"
#include "../temporary_folder.hpp"
#include "files.hpp"

using Catch::Matchers::Contains, Catch::Matchers::StartsWith;
using files::tensor;
using xloss::detail::dtype, xloss::detail::dtype_of, xloss::detail::metadata, xloss::detail::stored_tensor;
using xloss::detail::safetensors_reader, xloss::detail::write_safetensors;

namespace {

static_assert(dtype_of<const float> == dtype::f32 && dtype_of<double> == dtype::f64);
static_assert(dtype_of<long long> == dtype::i64 && dtype_of<std::uint8_t> == dtype::u8);
static_assert(name_of(dtype_of<bool>) == "BOOL" && name_of(dtype_of<xloss::bfloat16>) == "BF16");

const std::vector<float> weights{1, 2, 3, 4, 5, 6}, nothing;
const std::vector<std::int64_t> step{-7};
const std::vector<std::uint8_t> flags{1, 0, 255};

struct sample_file {
    temporary_folder folder;
    std::filesystem::path path = folder.path() / "model.safetensors";
    std::vector<stored_tensor> tensors{tensor("a/flags", {3}, flags), tensor("empty", {4, 0}, nothing),
                                       tensor("step", {}, step), tensor("wéights", {2, 3}, weights)};
    metadata meta{{"note", "a \"quote\"\n\t}"}, {"", ""}};

    sample_file() { write_safetensors(path, tensors, meta); }

    /// "opens", or the kind of error and its message.
    std::string verdict() const {
        try {
            const safetensors_reader reader(path);
            return "opens";
        } catch (const xloss::damaged_file& error) {
            return std::string("damaged: ") + error.what();
        } catch (const std::runtime_error& error) {
            return std::string("refused: ") + error.what();
        }
    }

    std::string verdict_on(const std::string& bytes) const {
        files::put(path, bytes);
        return verdict();
    }

    bool holds_the_sample(const safetensors_reader& reader) const {
        metadata expected = meta;
        expected.insert({{"xloss.format", "1"}, {"xloss.checksum", "crc32:391926ca"}});
        const auto same = [&](const stored_tensor& ours, const auto& header) {
            if (ours.header != header) return false;
            std::vector<std::byte> bytes(ours.bytes.size());
            reader.read(header.name, bytes);
            return std::equal(bytes.begin(), bytes.end(), ours.bytes.begin());
        };
        const auto& found = reader.tensors();
        return reader.meta() == expected &&
               std::equal(tensors.begin(), tensors.end(), found.begin(), found.end(), same);
    }
};

std::string with_length(std::uint64_t length, const std::string& rest) {
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + rest;
}

std::string foreign_file(const std::string& header, std::size_t data_bytes) {
    return with_length(header.size(), header + std::string(data_bytes, 'x'));
}

std::string entry(const std::string& name, const std::string& type, const std::string& shape,
                  const std::string& offsets) {
    return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
           offsets + "]}";
}

std::string replaced(std::string text, const std::string& old_part, const std::string& new_part) {
    return text.replace(text.find(old_part), old_part.size(), new_part);
}

}  // namespace

TEST_CASE_METHOD(sample_file, "a safetensors file gives back what was written, even once it is deleted") {
    CHECK(files::names_in(folder.path()) == files::names{"model.safetensors"});
    const safetensors_reader reader(path);
    std::filesystem::remove(path);
    CHECK(holds_the_sample(reader));

    std::vector<std::byte> too_few(2);
    CHECK_THROWS_WITH(reader.read("a/flags", too_few), Contains("has 3 bytes, and cannot be read into 2"));
    CHECK_THROWS_WITH(reader.read("bias", too_few), Contains("has no tensor \"bias\""));

    write_safetensors(path, {}, {});
    CHECK(safetensors_reader(path).tensors().empty());
}

TEST_CASE_METHOD(sample_file, "the same tensors and metadata give the same bytes") {
    const auto other = folder.path() / "new" / "folders" / "again";
    std::reverse(tensors.begin(), tensors.end());
    meta["xloss.checksum"] = "of another file";
    write_safetensors(other, tensors, meta);
    CHECK(files::contents(other) == files::contents(path));
}

TEST_CASE_METHOD(sample_file, "a tensor of many pieces is written and checked to its end") {
    std::vector<std::uint32_t> large(2'500'001), found(large.size());
    std::iota(large.begin(), large.end(), 0U);
    tensors.push_back(tensor("large", {large.size()}, large));
    write_safetensors(path, tensors, {});
    safetensors_reader(path).read("large", std::as_writable_bytes(std::span(found)));
    CHECK((found == large));

    std::string bytes = files::contents(path);
    const auto unused = std::vector<std::uint32_t>(large.size());
    tensors.back().bytes = std::as_bytes(std::span(unused));
    tensors.back().reorder = [&](std::size_t offset, std::span<std::byte> into) {
        std::copy_n(std::as_bytes(std::span(large)).data() + offset, into.size(), into.data());
    };
    write_safetensors(path, tensors, {});
    CHECK((files::contents(path) == bytes));

    ++bytes[bytes.size() - 30];
    CHECK_THAT(verdict_on(bytes), StartsWith("damaged") && Contains("checksum"));
}

TEST_CASE_METHOD(sample_file, "what safetensors cannot hold is refused, and the older file stays") {
    const auto refuses = [&](const stored_tensor& extra, const metadata& with, const char* cause) {
        CHECK_THROWS_WITH(write_safetensors(path, std::vector{tensors[0], extra}, with), Contains(cause));
    };
    refuses(tensors[0], {}, "two tensors are named \"a/flags\"");
    refuses(tensor("__metadata__", {}, step), {}, "reserves the name");
    refuses(tensor("caf\xe9", {}, step), {}, "not valid UTF-8");
    refuses(tensor("w", {7}, weights), {}, "24 bytes, which is not the size of F32[7]");
    refuses(tensor("w", std::vector<std::size_t>(65, 1), step), {}, "65 axes");
    refuses(tensors[1], {{"\xff", ""}}, "metadata key");
    refuses(tensors[1], {{"", "\xc0\x80"}}, "metadata value");
    refuses(tensors[1], {{"", std::string(17'000'000, '\1')}}, "the limit is 100000000");
    CHECK(holds_the_sample(safetensors_reader(path)));
}

TEST_CASE_METHOD(sample_file, "a failed write names its cause, and leaves only the older file") {
    const std::vector<float> large(10'000);
    const std::vector larger{tensor("large", {large.size()}, large)};
    for (const rlim_t room : {0U, 1000U, 40'000U}) {
        CHECK_THAT(files::error_on_full_disk(room, [&] { write_safetensors(path, larger, {}); }),
                   Contains(path.string()) && Contains("File too large"));
    }
    CHECK_THROWS_WITH(write_safetensors(path / "below", tensors, {}), Contains("Not a directory"));
    std::filesystem::create_directory(folder.path() / "folder");
    CHECK_THROWS_WITH(write_safetensors(folder.path() / "folder", tensors, {}), Contains("Is a directory"));

    CHECK(files::names_in(folder.path()) == files::names{"folder", "model.safetensors"});
    CHECK(holds_the_sample(safetensors_reader(path)));
}

TEST_CASE_METHOD(sample_file, "a file that is of no use need not be damaged") {
    const std::string ours = files::contents(path);
    for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
             {replaced(ours, "format\":\"1", "format\":\"2"), "has format 2"},
             {replaced(replaced(ours, "\t}", " }"), "note", "nota"), "without the metadata key"},
             {foreign_file('{' + entry("a", "F4", "2", "0,1") + '}', 1), "only whole bytes"}}) {
        CHECK_THAT(verdict_on(bytes), StartsWith("refused") && Contains(path.string()) && Contains(cause));
    }
    std::filesystem::remove(path);
    CHECK_THAT(verdict(), StartsWith("refused") && Contains("No such file"));
    REQUIRE(::mkfifo(path.c_str(), 0600) == 0);
    CHECK_THAT(verdict(), StartsWith("refused"));
    path = folder.path();
    CHECK_THAT(verdict(), StartsWith("refused") && Contains("Is a directory"));
}

TEST_CASE_METHOD(sample_file, "a header is held to the format and to the limits") {
    const std::string a = entry("a", "U8", "2", "0,2");
    CHECK(verdict_on(foreign_file("{}", 0)) == "opens");
    CHECK(verdict_on(foreign_file("{ \"__metadata__\": null, " + a + "}  ", 2)) == "opens");
    CHECK(verdict_on(foreign_file(" \t\r\n{" + a + "\t}", 2)) == "opens");
    for (const std::string extra :
         {"null", "true", "-1.5", "7", "\"x\"", R"([[1],{"dtype":"U9","shape":[{}]}])"}) {
        CHECK(verdict_on(foreign_file('{' + replaced(a, "\"shape", "\"more\":" + extra + ",\"shape") + '}',
                                      2)) == "opens");
    }

    const auto damaged = [&](const std::string& bytes, const char* cause) {
        CHECK_THAT(verdict_on(bytes), StartsWith("damaged") && Contains(path.string()) && Contains(cause));
    };
    const auto object = [](const std::string& entries) { return foreign_file('{' + entries + '}', 2); };
    std::string many_axes = "2";
    for (int axis = 0; axis < 64; ++axis) many_axes += ",1";

    damaged(with_length(~std::uint64_t{0}, "{}"), "the limit is");
    damaged(with_length(100'000'000, "{}"), "within its header");
    damaged(with_length(1 << 20, "{}"), "within its header");
    damaged(foreign_file("", 0), "does not start with");
    damaged(foreign_file("{} {}", 0), "not valid JSON");
    damaged(foreign_file(std::string("{}\0{", 4), 0), "zero byte");
    damaged(object(R"("a":{"shape":)" + std::string(1'000'000, '[')), "a list where none belongs");
    damaged(object(R"("a":{"shape":{}})"), "a nested object");
    damaged(object(R"("__metadata__":{"step":1})"), "a number where none belongs");
    damaged(object(R"("__metadata__":{"k":"","k":""})"), "repeats the key \"k\"");
    damaged(object(R"("__metadata__":{"xloss.format":"one"})"), "no format \"one\"");
    damaged(object(a + ',' + a), "repeats the key \"a\"");
    damaged(object(R"("a":{})"), "lacks a dtype");
    damaged(object(entry("a", "U8", "2", "2")), "pair of offsets");
    damaged(object(entry("\xff", "U8", "2", "0,2")), "not valid JSON");
    damaged(object(entry("a", "U9", "2", "0,2")), "unknown dtype \"U9\"");
    damaged(object(entry("a", "U8", "-2", "0,2")), "negative");
    damaged(object(entry("a", "U8", "18446744073709551616", "0,2")), "huge number");
    damaged(object(entry("a", "U8", many_axes, "0,2")), "over 64 entries");
    damaged(object(entry("a", "U8", "9223372036854775809,2", "0,2")), "not the size of");
    damaged(object(entry("a", "U8", "18446744073709551614", "2,0")), "not the size of");
    damaged(object(entry("a", "U8", "1000000000000000", "0,1000000000000000")), "truncated");
    damaged(object(entry("a", "U8", "1", "0,1")), "after its last tensor");
    damaged(object(entry("a", "U8", "1", "1,2")), "leave a gap");
    damaged(object(a + ',' + entry("b", "U8", "1", "1,2")), "overlap");
}

TEST_CASE_METHOD(sample_file, "every truncation and every flipped bit is found") {
    const std::string whole = files::contents(path);
    const std::size_t version = whole.find("format\":\"") + 9;
    for (std::size_t at = 0; at < whole.size(); ++at) {
        CAPTURE(at);
        REQUIRE_THAT(verdict_on(whole.substr(0, at)), StartsWith("damaged") && Contains("truncated"));
        for (int bit = 0; bit < 8; ++bit) {
            std::string bytes = whole;
            bytes[at] = static_cast<char>(bytes[at] ^ (1 << bit));
            const std::string found = verdict_on(bytes);
            CAPTURE(bit, found);
            // The tab of the signature may become other white space, and the version a later one.
            if (found == "opens") {
                REQUIRE(whole[at] == '\t');
            } else {
                REQUIRE((found.starts_with("damaged") || at == version));
            }
        }
    }
}

TEST_CASE_METHOD(sample_file, "a mutated header is refused, or means what it meant") {
    const std::string whole = files::contents(path);
    const std::size_t data_start = whole.size() - 35;
    const std::vector<std::string> tokens{"{", "}", "[", "]",    ",",     ":",       "\"",
                                          " ", "0", "-", "null", "1e999", "\\u0000", "18446744073709551615"};
    std::mt19937 random(1);
    for (int round = 0; round < 2000; ++round) {
        std::string header = whole.substr(8, data_start - 8);
        for (auto edits = 1 + random() % 3; edits > 0; --edits) {
            const std::size_t at = random() % header.size(), from = random() % header.size();
            const std::size_t removed = random() % 3;
            header.replace(at, removed,
                           random() % 2 ? tokens[from % tokens.size()] : header.substr(from, at % 40));
        }
        if (verdict_on(with_length(header.size(), header + whole.substr(data_start))) != "opens") continue;
        const safetensors_reader reader(path);
        CAPTURE(header);
        if (reader.meta().contains("xloss.checksum")) REQUIRE(holds_the_sample(reader));
    }
}
