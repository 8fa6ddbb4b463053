// irpass for C++17: a header-only layer over irpass.h, which documents what each call does.
//
// Errors     Failures throw `irpass::Error`. What a callback throws comes out of the call that ran it.
// Ownership  Every class frees what it holds. Copies are cheap and refer to the same thing, and an `Expr` or a
//            `Function` keeps its module or builder alive. What a callback is given ends with the callback, except for
//            types, attributes and modules. An `Expr`, a `Builder` or a `Match` that is kept for longer throws.
// Threads    As in irpass.h: all but `Builder`, `Cache`, `Trainer` and changes to `Rules` may be shared.
// Linking    All calls go through the table of `irpass_get_api`. A plugin, or a host that uses `dlopen`, defines
//            `IRPASS_NO_LINK` in every file and gives the table to `irpass::use_api` first.

#ifndef IRPASS_HPP
#define IRPASS_HPP

#include "irpass/attr.hpp"
#include "irpass/builder.hpp"
#include "irpass/cache.hpp"
#include "irpass/core.hpp"
#include "irpass/executable.hpp"
#include "irpass/expr.hpp"
#include "irpass/extend.hpp"
#include "irpass/module.hpp"
#include "irpass/onnx_split.hpp"
#include "irpass/origins.hpp"
#include "irpass/pattern.hpp"
#include "irpass/plan.hpp"
#include "irpass/rule_check.hpp"
#include "irpass/rules.hpp"
#include "irpass/tensor.hpp"
#include "irpass/trainer.hpp"
#include "irpass/type.hpp"

#endif
