#include "tensor.h"

#include <stdlib.h>

Tensor new_matrix(Dtype dtype, int64_t rows, int64_t columns) {
    void *data = allocate(rows, (size_t)columns * facts_of(dtype)->bytes);
    return (Tensor){dtype, 2, {rows, columns}, data};
}

static const char *spelled(const char *first, const int64_t *shape, int rank) {
    const char *text = first;
    for (int axis = 0; axis < rank; axis++) {
        const char *size = shape[axis] < 0 ? "any" : text_of("%lld", (long long)shape[axis]);
        text = text_of("%s%s%s", text, *text ? ", " : "", size);
    }
    return text_of("[%s]", text);
}

static _Noreturn void refuse(const Tensor *tensor, int64_t index, const char *what,
                             const char *why) {
    int64_t place[MOST_AXES], rest = index;
    for (int axis = tensor->rank; axis--; rest /= tensor->shape[axis])
        place[axis] = rest % tensor->shape[axis];
    fail("%s holds %g at index %s; %s", what, element(tensor, index),
         spelled("", place, tensor->rank), why);
}

Tensor converted(Tensor tensor, Dtype dtype, const char *what) {
    if (tensor.dtype == dtype) return tensor;
    Tensor result = tensor;
    int64_t count = count_of(&tensor);
    result.dtype = dtype;
    result.data = allocate(count, facts_of(dtype)->bytes);
    for (int64_t i = 0; i < count; i++) {
        double value = element(&tensor, i);
        if (!can_hold(dtype, value))
            refuse(&tensor, i, what, text_of("that is not a valid %s", facts_of(dtype)->name));
        set_value(dtype, result.data, i, value);
    }
    return result;
}

static bool aligns(const int64_t *have, int had, const int64_t *want, int wanted, int64_t *sizes) {
    if (wanted == 0) return product_of(have, had) == 1;
    bool may_skip = had > 0 && have[0] == 1;
    if (had > wanted && may_skip) return aligns(have + 1, had - 1, want, wanted, sizes);
    /* Either the next axis is the one wanted, or an axis of size 1 is put in its place. */
    for (int used = had > 0; used >= 0; used--) {
        int64_t size = used ? have[0] : 1, before = want[0] < 0 ? sizes[-want[0]] : want[0];
        if (before >= 0 && before != size) continue;
        if (want[0] < 0) sizes[-want[0]] = size;
        if (aligns(have + used, had - used, want + 1, wanted - 1, sizes)) return true;
        if (want[0] < 0) sizes[-want[0]] = before;
    }
    return may_skip && aligns(have + 1, had - 1, want, wanted, sizes);
}

Tensor fitted(Tensor tensor, const Form *form, int64_t *sizes, const char *what) {
    int skip = form->batched;
    int64_t shape[MOST_AXES] = {0}, count = count_of(&tensor);
    bool fits = tensor.rank >= skip &&
                aligns(tensor.shape + skip, tensor.rank - skip, form->shape, form->rank, sizes);
    for (int axis = 0; axis < form->rank; axis++)
        shape[axis] = form->shape[axis] < 0 ? sizes[-form->shape[axis]] : form->shape[axis];
    if (!fits)
        fail("%s has the shape %s, but the model takes %s", what,
             spelled("", tensor.shape, tensor.rank), spelled(skip ? "batch" : "", shape, form->rank));
    if (skip && tensor.shape[0] == 0) fail("%s has no rows", what);
    if (count == 0 && !form->any_values) fail("%s holds no values", what);

    bool must_be_finite = is_float(tensor.dtype) && !form->any_values;
    for (int64_t i = 0; i < count && (must_be_finite || form->end); i++) {
        double value = element(&tensor, i);
        if (must_be_finite && !isfinite(value))
            refuse(&tensor, i, what, "fill it in or drop the row");
        if (form->end && !(value >= 0 && value < (double)form->end))
            refuse(&tensor, i, what,
                   text_of("%s takes 0 to %lld", form->reader, (long long)form->end - 1));
    }
    tensor = converted(tensor, form->dtype, what);
    tensor.rank = skip + form->rank;
    memcpy(tensor.shape + skip, shape, (size_t)form->rank * sizeof *shape);
    return tensor;
}

void print_number(FILE *out, Dtype dtype, double value) {
    bool is_single = dtype != FLOAT64;
    if (dtype == BOOL) {
        fputs(value != 0 ? "True" : "False", out);
    } else if (!is_float(dtype)) {
        fprintf(out, "%.0f", value);
    } else if (!isfinite(value)) {
        fputs(isnan(value) ? "nan" : value < 0 ? "-inf" : "inf", out);
    } else {
        /* Any shorter text that reads back is the first one tried, less its last zeros. */
        char text[32];
        int decimals = fabs(value) < (is_single ? 1e-37 : 1e-307) ? 0 : is_single ? 5 : 14;
        for (;; decimals++) {
            snprintf(text, sizeof text, "%.*e", decimals, value);
            if (is_single ? strtof(text, NULL) == (float)value : strtod(text, NULL) == value) break;
        }
        const char *exponent = strchr(text, 'e'), *end = exponent;
        for (; decimals && end[-1] == '0'; decimals--) end--;
        decimals -= atoi(exponent + 1);
        if (value == 0 || (fabs(value) >= 1e-4 && fabs(value) < (is_single ? 1e6 : 1e16)))
            fprintf(out, "%.*f", decimals < 1 ? 1 : decimals, value);
        else
            fprintf(out, "%.*s%s", (int)(end - text) - (end[-1] == '.'), text, exponent);
    }
}
