// What the events mean is checked by TensorBoard itself, in tests/storage/interop.

#include <xloss/storage/event_writer.hpp>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "../catch.hpp"
#include "../temporary_folder.hpp"
#include "files.hpp"

using Catch::Matchers::Contains;
using xloss::detail::event_writer;

namespace {

/// How many records a reader finds before it meets a bad one.
std::size_t sound_records(const std::filesystem::path& path) {
    using xloss::detail::events::with_crc;
    std::size_t count = 0;
    for (std::string rest = files::contents(path); rest.size() >= 16; ++count) {
        std::uint64_t length = 0;
        std::memcpy(&length, rest.data(), sizeof length);
        if (!rest.starts_with(with_crc(rest.substr(0, 8)) + with_crc(rest.substr(12, length)))) break;
        rest.erase(0, 16 + length);
    }
    return count;
}

}  // namespace

TEST_CASE("each event file sorts after the older ones, whatever the clock says") {
    const temporary_folder folder;
    for (const char* future : {"", "events.out.tfevents.9000000000.zeus.1.0"}) {
        if (*future) files::put(folder.path() / future, "");
        for (int run = 0; run < 3; ++run) {
            const files::names older = files::names_in(folder.path());
            const event_writer writer(folder.path(), 0);
            const files::names all = files::names_in(folder.path());
            REQUIRE(all.size() == older.size() + 1);
            CHECK(!older.contains(*all.rbegin()));
        }
    }
}

TEST_CASE("events reach the file at each call, also after one has failed") {
    const temporary_folder root;
    const auto folder = root.path() / "eval";
    event_writer writer(folder, std::nullopt);
    const auto path = folder / *files::names_in(folder).begin();
    CHECK(sound_records(path) == 1);
    writer.scalars(1, {{"loss", 0.5}});
    CHECK(sound_records(path) == 2);

    CHECK_THROWS_WITH(writer.scalars(2, {{"a", 1}, {"\xff", 1}}), Contains("not valid UTF-8"));
    CHECK_THAT(files::error_on_full_disk(file_size(path) + 20,
                                         [&] {
                                             writer.scalars(2, {{"loss", 0.5}});
                                         }),
               Contains(path.string()) && Contains("File too large"));
    writer.scalars(3, {{"loss", 0.25}});
    writer.sync();
    CHECK(sound_records(path) == 3);

    CHECK_THAT(files::error_on_full_disk(0, [&] { const event_writer second(folder, std::nullopt); }),
               Contains("File too large"));
    CHECK(files::names_in(folder).size() == 1);
}
