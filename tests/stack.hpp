#pragma once

#include <pthread.h>

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "catch.hpp"

/// The bytes of stack that `work` touches on a new thread.
inline std::size_t stack_used_by(const std::function<void()>& work) {
    constexpr char paint = 0x5a;
    std::vector<char> stack(std::size_t{1} << 20, paint);
    const char* top = nullptr;
    std::function<void()> start = [&] {
        top = static_cast<const char*>(__builtin_frame_address(0));
        work();
    };
    const auto call = [](void* function) -> void* {
        (*static_cast<std::function<void()>*>(function))();
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack.data(), stack.size());
    pthread_t thread;
    REQUIRE(pthread_create(&thread, &attributes, call, &start) == 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
    return static_cast<std::size_t>(top - stack.data()) -
           std::string_view(stack.data(), stack.size()).find_first_not_of(paint);
}
