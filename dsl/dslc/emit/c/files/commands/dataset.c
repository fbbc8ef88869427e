#include "dataset.h"

#include "../safetensors.h"

static _Noreturn void refuse_prepared(const char *path) {
    fail("%s is damaged, or was made for another model; emit the project again", path);
}

static Tensor prepared_tensor(const char *path, const char *name, Dtype dtype) {
    static Buffer file;
    StoredTensor found = {.rank = 0};
    if (!file.data) file = read_file(path);
    if (find_tensor(file.data, file.bytes, name, &found) != TENSOR_FOUND || found.dtype != dtype ||
        (uintptr_t)found.data % facts_of(dtype)->bytes)
        refuse_prepared(path);
    Tensor tensor = {dtype, found.rank, {0}, (void *)found.data};
    memcpy(tensor.shape, found.shape, sizeof tensor.shape);
    return tensor;
}

/* The indices must all be below `end`. */
static Tensor prepared_indices(const char *path, const char *name, int64_t end) {
    Tensor indices = prepared_tensor(path, name, INT64);
    if (indices.rank != 1 || indices.shape[0] == 0) refuse_prepared(path);
    for (int64_t i = 0; i < indices.shape[0]; i++)
        if (!(element(&indices, i) >= 0 && element(&indices, i) < (double)end))
            refuse_prepared(path);
    return indices;
}

/* Returns how many rows it has. */
static int64_t read_prepared(const Entry *entry, const char *path, Rows *rows) {
    const Form *form = &entry->form;
    Tensor values = rows->values = prepared_tensor(path, entry->stored, form->dtype);
    if (values.rank < (int)form->batched) refuse_prepared(path);
    int64_t width = product_of(values.shape + form->batched, values.rank - form->batched);
    for (int64_t each = 0; each < entry->features; each++)
        if (entry->columns[each] >= width) refuse_prepared(path);
    rows->is_coded = entry->features > 0;
    if (rows->is_coded) width = entry->features;
    if (width * (entry->starts ? entry->window : 1) != product_of(form->shape, form->rank))
        refuse_prepared(path);
    if (!entry->starts) return values.shape[0];
    Tensor starts = prepared_indices(path, entry->starts, values.shape[0] - entry->window + 1);
    rows->starts = starts.data;
    return starts.shape[0];
}

/* From the target's own units to the network's. */
static Tensor transformed(Tensor given, const Target *target, const char *what) {
    given = converted(given, FLOAT64, what);
    double *values = given.data;
    for (int64_t i = 0, count = count_of(&given); i < count; i++) {
        if (target->is_log1p && values[i] <= -1)
            fail("%s holds %g; log1p needs values above -1", what, values[i]);
        double value = target->is_log1p ? log1p(values[i]) : values[i];
        values[i] = (value - target->mean[i % target->scale_count]) /
                    target->deviation[i % target->scale_count];
    }
    return given;
}

static Tensor read_array(const Entry *entry, const Target *target, const char *path) {
    const char *what = text_of("'%s' in %s", entry->name, path);
    Tensor given = parse_npy(read_file(path), path);
    if (entry->is_target && target->scale_count) given = transformed(given, target, what);
    given = fitted(given, &entry->form, NULL, what);
    for (int64_t i = 0; entry->is_target && target->kind == BINARY && i < count_of(&given); i++)
        if (element(&given, i) < 0 || element(&given, i) > 1)
            fail("%s holds %g, and must lie between 0 and 1", what, element(&given, i));
    return given;
}

static const char **paths_of_entries(const Split *split, const char *const *words, int count) {
    const char **paths = allocate(split->entry_count, sizeof *paths), *names = "";
    for (int each = 0; each < split->entry_count; each++)
        names = text_of("%s%s'%s'", names, each ? ", " : "", split->entries[each].name);
    for (const char *const *word = words; word < words + count; word++) {
        int entry = -1;
        size_t skipped = 0;
        for (int each = 0; each < split->entry_count; each++) {
            const char *lead = text_of("%s=", split->entries[each].name);
            if (strlen(lead) > skipped && !strncmp(*word, lead, strlen(lead)))
                entry = each, skipped = strlen(lead);
        }
        if (entry < 0 || paths[entry])
            fail("--%s %s: give NAME=FILE once for each of %s", split->name, *word, names);
        paths[entry] = *word + skipped;
    }
    return paths;
}

Dataset open_dataset(const Split *split, const Target *target, const char *prepared,
                     const char *const *words, int word_count) {
    Dataset dataset = {.split = split,
                       .entries = allocate(split->entry_count, sizeof(Rows)),
                       .batch = allocate(split->entry_count, sizeof(void *))};
    const char **paths = paths_of_entries(split, words, word_count);
    if (word_count && split->series_mean)
        fail("this model scales each series by its own values, so it takes only the prepared data");
    int64_t stored = 0;
    for (int each = 0; each < split->entry_count; each++) {
        const Entry *entry = &split->entries[each];
        Rows *rows = &dataset.entries[each];
        if (word_count && entry->form.batched && !paths[each])
            fail("nothing is given for '%s'; add --%s %s=FILE", entry->name, split->name,
                 entry->name);
        if (paths[each]) rows->values = read_array(entry, target, paths[each]);
        int64_t count = paths[each] ? rows->values.shape[0] : read_prepared(entry, prepared, rows);
        rows->original = rows->values;
        if (!entry->form.batched) continue;
        if (stored && count != stored)
            fail("the %s data must have one number of rows, and has %lld and %lld", split->name,
                 (long long)stored, (long long)count);
        stored = count;
    }
    dataset.count = stored ? stored : 1;
    if (!word_count) {
        Tensor rows = prepared_indices(prepared, split->rows, dataset.count);
        dataset.rows = rows.data;
        dataset.count = rows.shape[0];
    }
    if (split->series_mean) {
        dataset.series_mean = prepared_tensor(prepared, split->series_mean, FLOAT64);
        dataset.series_scale = prepared_tensor(prepared, split->series_scale, FLOAT64);
        if (dataset.series_mean.rank != 2 || dataset.series_mean.shape[0] != dataset.count ||
            dataset.series_mean.shape[1] < 1 ||
            count_of(&dataset.series_scale) != count_of(&dataset.series_mean))
            refuse_prepared(prepared);
    }
    return dataset;
}

static void expand_codes(const Entry *entry, const void *stored, void *features) {
    for (int64_t each = 0; each < entry->features; each++) {
        double value = value_at(entry->form.dtype, stored, entry->columns[each]);
        set_value(entry->form.dtype, features, each,
                  entry->codes[each] < 0 ? value : value == entry->codes[each]);
    }
}

void gather(Dataset *dataset, const int64_t *order, int64_t start, int64_t count) {
    for (int each = 0; each < dataset->split->entry_count; each++) {
        const Entry *entry = &dataset->split->entries[each];
        Rows *rows = &dataset->entries[each];
        dataset->batch[each] = rows->values.data;
        if (!entry->form.batched) continue;
        size_t size = facts_of(entry->form.dtype)->bytes, stride = row_bytes_of(&rows->values);
        size_t bytes = (size_t)product_of(entry->form.shape, entry->form.rank) * size;
        char *to = dataset->batch[each] = reserve(&rows->batch, (size_t)count * bytes);
        for (int64_t place = start; place < start + count; place++, to += bytes) {
            int64_t row = order ? order[place] : place;
            if (dataset->rows) row = dataset->rows[row];
            if (rows->starts) row = rows->starts[row];
            const char *from = (const char *)rows->values.data + (size_t)row * stride;
            if (!rows->is_coded) memcpy(to, from, bytes);
            for (size_t done = 0; rows->is_coded && done < bytes; from += stride) {
                expand_codes(entry, from, to + done);
                done += (size_t)entry->features * size;
            }
        }
    }
}
