/* NumPy's file of one array: a magic word, a version, a header that is a Python dict, the values. */
#include <stdlib.h>

#include "tensor.h"

static const char MAGIC[] = "\x93NUMPY";

bool is_npy(Buffer file) { return file.bytes >= 6 && !memcmp(file.data, MAGIC, 6); }

static _Noreturn void refuse_damaged(const char *path) {
    fail("%s is cut short, damaged or not a .npy file; save it again with numpy.save", path);
}

static const char *value_of_key(const char *header, const char *key, const char *path) {
    const char *found = strstr(header, key);
    if (!found) refuse_damaged(path);
    found += strlen(key);
    return found + strspn(found, "'\": ");
}

static void read_shape(const char *text, Tensor *tensor, const char *path) {
    if (*text++ != '(') refuse_damaged(path);
    while (*(text += strspn(text, ", L")) != ')') {
        char *end;
        if (*text < '0' || *text > '9') refuse_damaged(path);
        if (tensor->rank == MOST_AXES) fail("%s has over %d axes", path, MOST_AXES);
        tensor->shape[tensor->rank++] = strtoll(text, &end, 10);
        text = end;
    }
}

/* Copies the values into row-major order, and into this processor's order of bytes. */
static void rearrange(Tensor *tensor, const char *stored, bool by_columns, bool swaps) {
    size_t size = facts_of(tensor->dtype)->bytes;
    int64_t count = count_of(tensor);
    char *data = tensor->data = allocate(count, size);
    for (int64_t i = 0; i < count; i++) {
        int64_t from = by_columns ? 0 : i, rest = i;
        for (int axis = tensor->rank; by_columns && axis--; rest /= tensor->shape[axis])
            from = from * tensor->shape[axis] + rest % tensor->shape[axis];
        for (size_t byte = 0; byte < size; byte++)
            *data++ = stored[(size_t)from * size + (swaps ? size - 1 - byte : byte)];
    }
}

Tensor parse_npy(Buffer file, const char *path) {
    char *bytes = file.data;
    if (!is_npy(file) || file.bytes < 12) refuse_damaged(path);
    size_t start = bytes[6] == 1 ? 10 : 12;
    size_t length = (size_t)value_at(start == 10 ? UINT16 : UINT32, bytes + 8, 0);
    if (length > file.bytes - start) refuse_damaged(path);
    const char *header = memcpy(allocate(1, length + 1), bytes + start, length);
    start += length;

    Tensor tensor = {.dtype = OTHER_DTYPE, .data = bytes + start};
    const char *type = value_of_key(header, "descr", path);
    for (Dtype each = BOOL; each < OTHER_DTYPE; each++)
        if (strlen(type) > 3 && strchr("<>|=", type[0]) && strchr("'\"", type[3]) &&
            !strncmp(type + 1, facts_of(each)->in_npy, 2))
            tensor.dtype = each;
    if (tensor.dtype == OTHER_DTYPE)
        fail("%s does not hold plain numbers; save floats, integers or bools", path);
    read_shape(value_of_key(header, "shape", path), &tensor, path);
    int64_t needed = checked_bytes(tensor.dtype, tensor.shape, tensor.rank);
    if (needed < 0 || (uint64_t)needed > file.bytes - start) refuse_damaged(path);

    bool by_columns = *value_of_key(header, "fortran_order", path) == 'T', swaps = *type == '>';
    if (by_columns || swaps || start % 8) rearrange(&tensor, bytes + start, by_columns, swaps);
    for (int64_t i = 0; tensor.dtype == BOOL && i < needed; i++)
        set_value(BOOL, tensor.data, i, element(&tensor, i));
    return tensor;
}

void write_npy(const Tensor *tensor, const char *path) {
    if (tensor->dtype == BFLOAT16) fail("a .npy file cannot hold bfloat16; write a .csv file");
    const char *header = text_of("{'descr': '<%s', 'fortran_order': False, 'shape': (",
                                 facts_of(tensor->dtype)->in_npy);
    for (int axis = 0; axis < tensor->rank; axis++)
        header = text_of("%s%lld, ", header, (long long)tensor->shape[axis]);
    header = text_of("%s)}", header);
    int length = ((int)strlen(header) + 11 + 63) / 64 * 64 - 10;
    FILE *file = start_writing(path);
    fprintf(file, "%s%c%c%c%c%-*s\n", MAGIC, 1, 0, length % 256, length / 256, length - 1, header);
    fwrite(tensor->data, 1, bytes_of(tensor), file);
    finish_writing(file, path);
}
