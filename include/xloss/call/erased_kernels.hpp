#pragma once

#include <xloss/call/call.hpp>

namespace xloss::detail {

/// A formula that is known only at run time. It checks a call's names itself.
class erased_kernels {
public:
    virtual const signature& formula() const = 0;
    virtual void run(call& c) const = 0;
    virtual row_count count(call& c) const = 0;

protected:
    ~erased_kernels() = default;
};

}  // namespace xloss::detail
