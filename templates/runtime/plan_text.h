/* The pieces of a plan's messages. */
#ifndef OPKILN_PLAN_TEXT_H
#define OPKILN_PLAN_TEXT_H

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/plan.h"

/* Returned by value, so that `f(...).chars` can be an argument of ok_fail. */
typedef struct {
    char chars[200];
} ok_text;

__attribute__((cold, format(printf, 2, 3))) static void append(ok_text *text, const char *format, ...)
{
    size_t used = strlen(text->chars);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->chars + used, sizeof text->chars - used, format, arguments);
    va_end(arguments);
}

/* As Python prints a shape. */
__attribute__((cold)) static ok_text shape_text(const int64_t *shape, int rank)
{
    ok_text text = {"("};
    for (int axis = 0; axis < rank; axis++) {
        append(&text, "%s", axis ? ", " : "");
        if (shape[axis] == OK_UNKNOWN)
            append(&text, "None");
        else
            append(&text, "%" PRId64, shape[axis]);
    }
    append(&text, "%s", rank == 1 ? ",)" : ")");
    return text;
}

/* Such as "'x' is declared T[N, D], but has shape (3,)". */
__attribute__((cold)) static ok_text misfit_text(const ok_plan *plan, int port)
{
    const ok_port *declared = &plan->op->ports[port];
    const ok_tensor *tensor = &plan->call->tensors[port];
    ok_text text = {""};
    append(&text, "'%s' is declared %s, but has shape %s", declared->name, declared->declaration,
           shape_text(tensor->shape, tensor->rank).chars);
    return text;
}

static bool mentions(const char *uses, const char *name)
{
    size_t length = strlen(name);
    for (const char *word = uses; *word; word += strspn(word, " ")) {
        size_t word_length = strcspn(word, " ");
        if (word_length == length && memcmp(word, name, length) == 0) return true;
        word += word_length;
    }
    return false;
}

/* Such as " (H = 1 from 'x', pad = 0)"; empty if `uses` is. */
__attribute__((cold)) static ok_text values_text(const ok_plan *plan, const char *uses)
{
    const ok_op *op = plan->op;
    const ok_call *call = plan->call;
    ok_text list = {""};
    for (int slot = 0; slot < op->size_count; slot++) {
        const ok_size *size = &op->sizes[slot];
        if (!mentions(uses, size->name)) continue;
        append(&list, ", %s = %" PRId64, size->name, call->sizes[slot]);
        if (size->port != OK_NONE) append(&list, " from '%s'", op->ports[size->port].name);
    }
    for (int slot = 0; slot < op->attr_count; slot++) {
        const ok_attr *attr = &op->attrs[slot];
        if (!mentions(uses, attr->name)) continue;
        if (attr->dtype == OK_FLOAT64)
            append(&list, ", %s = %.15g", attr->name, call->attrs[slot].real);
        else if (attr->dtype == OK_BOOL)
            append(&list, ", %s = %s", attr->name, call->attrs[slot].integer ? "True" : "False");
        else
            append(&list, ", %s = %" PRId64, attr->name, call->attrs[slot].integer);
    }
    for (int slot = 0; slot < op->choice_count; slot++) {
        const ok_choice *choice = &op->choices[slot];
        const char *spelling = choice->spellings[plan->kernel / choice->stride % choice->count];
        if (mentions(uses, choice->name)) append(&list, ", %s = %s", choice->name, spelling);
    }
    ok_text text = {""};
    if (list.chars[0]) append(&text, " (%s)", list.chars + strlen(", "));
    return text;
}

#endif
