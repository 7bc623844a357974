#include <xloss/storage/checkpoint_folder.hpp>

#include <sys/syscall.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include <xloss/storage/safetensors_reader.hpp>
#include <xloss/storage/safetensors_writer.hpp>

#include "../catch.hpp"
#include "../temporary_folder.hpp"
#include "files.hpp"

using Catch::Matchers::Contains;
using xloss::detail::checkpoint_folder, xloss::detail::checkpoints_in;

namespace {

using steps = std::vector<std::uint64_t>;

steps steps_in(const std::filesystem::path& folder) {
    steps found;
    for (const auto& [step, path] : checkpoints_in(folder)) found.push_back(step);
    return found;
}

bool any_file(const std::filesystem::path& /*path*/) { return true; }

int flock_error = 0;

/// While this lives, `flock` fails with `error`, unless that is 0.
struct file_system {
    explicit file_system(int error) { flock_error = error; }
    ~file_system() { flock_error = 0; }
};

}  // namespace

// It takes the place of the C library's in this program.
extern "C" int flock(int descriptor, int operation) noexcept {
    if (flock_error == 0) return static_cast<int>(::syscall(SYS_flock, descriptor, operation));
    errno = flock_error;
    return -1;
}

TEST_CASE("checkpoints are listed and pruned by step, and other files are left alone") {
    const temporary_folder root;
    const auto path = root.path() / "runs" / "first" / "";
    CHECK(checkpoints_in(path).empty());

    const checkpoint_folder folder(path);
    for (const char* name : {"checkpoint-007.safetensors", "checkpoint--1.safetensors",
                             "checkpoint-.safetensors", "checkpoint-3.safetensors.bak", "model-4.safetensors",
                             "5.safetensors", "checkpoint-18446744073709551616.safetensors"}) {
        files::put(path / name, "");
    }
    std::filesystem::create_directory(folder.path_of(6));
    const files::names others = files::names_in(path);

    for (const auto step : steps{9, 100, 0, 20, 10}) files::put(folder.path_of(step), "");
    CHECK(steps_in(path) == steps{100, 20, 10, 9, 0});
    CHECK(checkpoints_in(path).front().second == path / "checkpoint-100.safetensors");
    folder.keep_newest(3, any_file);
    CHECK(steps_in(path) == steps{100, 20, 10});
    folder.keep_newest(0, any_file);
    CHECK(files::names_in(path) == others);

    CHECK_THROWS_WITH(checkpoints_in(path / "5.safetensors"), Contains("Not a directory"));
    CHECK_THROWS_WITH(checkpoint_folder(path / "5.safetensors"), Contains("Not a directory"));
}

TEST_CASE("a file that is set aside is never listed, overwritten or pruned") {
    const temporary_folder root;
    const checkpoint_folder folder(root.path());
    std::vector<std::filesystem::path> aside;
    for (const char* bytes : {"0", "1", "2"}) {
        files::put(folder.path_of(5), bytes);
        aside.push_back(folder.set_aside(folder.path_of(5)));
    }
    CHECK(checkpoints_in(root.path()).empty());
    folder.keep_newest(0, any_file);
    for (std::size_t i = 0; i < aside.size(); ++i) CHECK(files::contents(aside[i]) == std::to_string(i));
}

TEST_CASE("a folder has one trainer, until that one ends or is killed") {
    const temporary_folder root;
    const file_system locks(GENERATE(0, ENOSYS, 524));
    const auto taken = "another trainer is using \"" + root.path().string();
    {
        const checkpoint_folder first(root.path());
        CHECK_THROWS_WITH(checkpoint_folder(root.path()), Contains(taken));
        CHECK_THROWS_WITH(checkpoint_folder(root.path() / "."), Contains(taken));
    }
    {
        const files::doomed_process trainer([&](auto ready) {
            const checkpoint_folder folder(root.path());
            ready();
            ::pause();
        });
        CHECK_THROWS_WITH(checkpoint_folder(root.path()), Contains(taken));
    }
    CHECK_NOTHROW(checkpoint_folder(root.path()));
}

TEST_CASE("a lease from another machine holds while it is renewed, and no longer") {
    using xloss::detail::lease;
    const temporary_folder root;
    const auto remote = root.path() / ".xloss-lease-elsewhere";
    {
        const lease theirs(root.path(), std::chrono::milliseconds(60));
        const auto original = root.path() / *files::names_in(root.path()).begin();
        create_directory(root.path() / "mount");
        create_hard_link(original, root.path() / "mount" / remote.filename());
        CHECK_FALSE(lease(root.path() / "mount").acquire());
        remove(original);
        CHECK_FALSE(theirs.is_held());
    }
    files::put(remote, "");
    CHECK(lease(root.path(), std::chrono::milliseconds(60)).acquire());
    CHECK(files::names_in(root.path()) == files::names{"mount"});
}

TEST_CASE("only the temporaries of dead writers are cleared away") {
    const temporary_folder root;
    const file_system locks(GENERATE(0, ENOLCK));
    const auto best = root.path() / "export" / "best";
    std::optional<files::doomed_process> writer(std::in_place, [&](auto ready) {
        const xloss::detail::atomic_file one(root.path() / "one"), two(best / "two");
        ready();
        ::pause();
    });
    files::put(best / "notes.tmp", "");

    static_cast<void>(checkpoint_folder(root.path()));
    CHECK(files::names_in(best).size() == 2);
    writer.reset();
    static_cast<void>(checkpoint_folder(root.path()));
    CHECK(files::names_in(best) == files::names{"notes.tmp"});
    CHECK(files::names_in(root.path()) == files::names{".xloss-lock", "export"});
}

TEST_CASE("after kill -9 at any moment, every checkpoint is whole and none is lost") {
    const temporary_folder root;
    constexpr std::size_t size = 50'000;
    const auto train = [&](auto ready) {
        const checkpoint_folder folder(root.path());
        const steps found = steps_in(root.path());
        // Each step is saved twice, so that some kills fall on a file that is being replaced.
        for (std::uint64_t first = found.empty() ? 0 : 2 * found.front(), save = first;; ++save) {
            const steps values(size, save / 2);
            xloss::detail::write_safetensors(folder.path_of(save / 2),
                                             std::vector{files::tensor("w", {size}, values)}, {});
            folder.keep_newest(1, any_file);
            if (save == first) ready();
        }
    };
    std::uint64_t newest = 0;
    for (int round = 0; round < 30; ++round) {
        {
            const files::doomed_process trainer(train);
            std::this_thread::sleep_for(std::chrono::microseconds(337 * round));
        }
        const checkpoint_folder folder(root.path());
        const auto checkpoints = checkpoints_in(root.path());
        REQUIRE(!checkpoints.empty());
        REQUIRE(checkpoints.front().first >= newest);
        newest = checkpoints.front().first;
        REQUIRE(files::names_in(root.path()).size() == checkpoints.size() + 1);
        for (const auto& [step, path] : checkpoints) {
            steps values(size);
            xloss::detail::safetensors_reader(path).read("w", std::as_writable_bytes(std::span(values)));
            REQUIRE((values == steps(size, step)));
        }
    }
}
