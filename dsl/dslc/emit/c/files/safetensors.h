/* Reading a safetensors file that lies in memory: the header's length, the header as JSON, and
   then the bytes of each tensor. Nothing is allocated. */
#ifndef DSLC_SAFETENSORS_H
#define DSLC_SAFETENSORS_H

#include "dtypes.h"

typedef struct {
    Dtype dtype;
    int rank;
    int64_t shape[MOST_AXES];
    const void *data;
} StoredTensor;

/* Where a tensor of the file belongs in a struct. A shared one is listed under each name. */
typedef struct {
    const char *name;
    size_t offset;
    Dtype dtype;
    int rank;
    const int64_t *shape;
} Member;

typedef enum { TENSOR_FOUND, FILE_DAMAGED, TENSOR_MISSING, TENSOR_MISFITS } Finding;

typedef struct {
    const unsigned char *next, *end;
    bool failed;
} Json;

static inline int json_byte(Json *json) {
    if (json->next < json->end) return *json->next++;
    json->failed = true;
    return '"';
}

/* Passes over this mark if it comes next. */
static inline bool json_takes(Json *json, char mark) {
    while (json->next < json->end && *json->next && strchr(" \t\r\n", *json->next)) json->next++;
    if (json->failed || json->next == json->end || *json->next != mark) return false;
    json->next++;
    return true;
}

static inline void json_needs(Json *json, char mark) {
    if (!json_takes(json, mark)) json->failed = true;
}

/* Whether a list or an object has another item, given how many it has had. */
static inline bool json_goes_on(Json *json, int items, char closing) {
    if (json_takes(json, closing)) return false;
    if (items) json_needs(json, ',');
    return !json->failed;
}

static inline uint32_t json_hex(Json *json) {
    uint32_t code = 0;
    for (int place = 0; place < 4; place++) {
        static const char digits[] = "0123456789abcdef";
        const char *digit = strchr(digits, json_byte(json) | 0x20);
        if (digit) code = 16 * code + (uint32_t)(digit - digits);
        else json->failed = true;
    }
    return code;
}

/* Decodes what follows a backslash into UTF-8, and returns its length. */
static inline int json_escape(Json *json, unsigned char *bytes) {
    static const char letters[] = "bfnrt";
    int letter = json_byte(json);
    if (letter != 'u') {
        const char *known = letter ? strchr(letters, letter) : NULL;
        bytes[0] = (unsigned char)(known ? "\b\f\n\r\t"[known - letters] : letter);
        return 1;
    }
    uint32_t code = json_hex(json);
    if (code >> 10 == 0xD800 >> 10 && json_byte(json) == '\\' && json_byte(json) == 'u')
        code = 0x10000 + ((code & 0x3FF) << 10) + (json_hex(json) & 0x3FF);
    int length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (int place = length - 1; place > 0; place--, code >>= 6)
        bytes[place] = (unsigned char)(0x80 | (code & 0x3F));
    bytes[0] = (unsigned char)(length == 1 ? code : (0xF00u >> length) | code);
    return length;
}

/* Passes over a string, and says whether it was this text. */
static inline bool json_string(Json *json, const char *text) {
    json_needs(json, '"');
    for (int byte; !json->failed && (byte = json_byte(json)) != '"';) {
        unsigned char bytes[4] = {(unsigned char)byte};
        int length = byte == '\\' ? json_escape(json, bytes) : 1;
        for (int place = 0; text && place < length; place++)
            text = *text && (unsigned char)*text == bytes[place] ? text + 1 : NULL;
    }
    return !json->failed && text && !*text;
}

static inline bool json_is(Json json, const char *text) { return json_string(&json, text); }

static inline int json_counts(Json *json, int64_t *counts, int most) {
    int items = 0;
    for (json_needs(json, '['); json_goes_on(json, items, ']');) {
        int64_t count = 0;
        int digits = 0;
        for (json_takes(json, ' '); json->next < json->end && *json->next - 48u < 10; json->next++)
            if (++digits <= 18) count = 10 * count + (*json->next - '0');
        if (digits == 0 || digits > 18 || items == most) json->failed = true;
        else counts[items++] = count;
    }
    return items;
}

/* Reads one tensor's entry, or else the metadata, whose values are all strings. */
static inline void json_entry(Json *json, StoredTensor *tensor, int64_t *offsets) {
    *tensor = (StoredTensor){.dtype = OTHER_DTYPE, .rank = -1};
    offsets[0] = offsets[1] = -1;
    json_needs(json, '{');
    for (int items = 0; json_goes_on(json, items, '}'); items++) {
        bool is_dtype = json_is(*json, "dtype"), is_shape = json_string(json, "shape");
        json_needs(json, ':');
        Json value = *json;
        if (json_takes(&value, '"')) {
            for (Dtype each = BOOL; is_dtype && each < OTHER_DTYPE; each++)
                if (json_is(*json, facts_of(each)->in_safetensors)) tensor->dtype = each;
            json_string(json, NULL);
        } else if (is_shape) {
            tensor->rank = json_counts(json, tensor->shape, MOST_AXES);
        } else {
            json_counts(json, offsets, 2);
        }
    }
}

static inline Finding find_tensor(const void *file, size_t bytes, const char *name,
                                  StoredTensor *tensor) {
    uint64_t header;
    if (bytes < sizeof header) return FILE_DAMAGED;
    memcpy(&header, file, sizeof header);
    if (header > bytes - sizeof header) return FILE_DAMAGED;
    const unsigned char *start = (const unsigned char *)file + sizeof header;
    Json json = {start, start + header, false};
    json_needs(&json, '{');
    for (int items = 0; json_goes_on(&json, items, '}'); items++) {
        int64_t offsets[2];
        bool is_wanted = json_string(&json, name);
        json_needs(&json, ':');
        json_entry(&json, tensor, offsets);
        if (!is_wanted || json.failed) continue;
        if (tensor->dtype == OTHER_DTYPE) return TENSOR_MISFITS;
        if (tensor->rank < 0 || offsets[0] < 0 || offsets[1] < offsets[0] ||
            (uint64_t)offsets[1] > bytes - sizeof header - header ||
            offsets[1] - offsets[0] != checked_bytes(tensor->dtype, tensor->shape, tensor->rank))
            return FILE_DAMAGED;
        tensor->data = json.end + offsets[0];
        return TENSOR_FOUND;
    }
    return json.failed ? FILE_DAMAGED : TENSOR_MISSING;
}

/* Floats are converted. Integers for floats are refused, as they are likely to be quantized. */
static inline Finding find_member(const void *file, size_t bytes, const Member *member,
                                  StoredTensor *tensor) {
    Finding finding = find_tensor(file, bytes, member->name, tensor);
    if (finding != TENSOR_FOUND) return finding;
    bool fits = tensor->rank == member->rank &&
                (tensor->dtype == member->dtype ||
                 (is_float(tensor->dtype) && member->dtype >= FLOAT32));
    for (int axis = 0; fits && axis < member->rank; axis++)
        fits = tensor->shape[axis] == member->shape[axis];
    return fits ? TENSOR_FOUND : TENSOR_MISFITS;
}

/* Finds a member under any of its names, which stand together in the list and must agree. */
static inline Finding find_shared(const void *file, size_t bytes, const Member *names, int count,
                                  StoredTensor *tensor) {
    Finding finding = TENSOR_MISSING;
    for (int each = 0; each < count; each++) {
        StoredTensor copy;
        Finding found = find_member(file, bytes, &names[each], &copy);
        if (found == TENSOR_MISSING) continue;
        if (found != TENSOR_FOUND) return found;
        size_t size = (size_t)checked_bytes(copy.dtype, copy.shape, copy.rank);
        if (finding == TENSOR_FOUND &&
            (copy.dtype != tensor->dtype || memcmp(copy.data, tensor->data, size)))
            return TENSOR_MISFITS;
        *tensor = copy;
        finding = TENSOR_FOUND;
    }
    return finding;
}

/* The list ends with a member that has no name. Nothing is copied unless all of them fit. */
static inline Finding load_members(void *whole, const Member *members, const void *file,
                                   size_t bytes, const char **culprit) {
    for (int copies = 0; copies < 2; copies++) {
        for (const Member *member = members, *next = members; member->name; member = next) {
            while (next->name && next->offset == member->offset) next++;
            StoredTensor tensor = {.rank = 0};
            Finding finding = find_shared(file, bytes, member, (int)(next - member), &tensor);
            if (finding != TENSOR_FOUND) {
                if (culprit) *culprit = member->name;
                return finding;
            }
            void *place = (char *)whole + member->offset;
            int64_t count = copies ? product_of(member->shape, member->rank) : 0;
            if (tensor.dtype == member->dtype)
                memcpy(place, tensor.data, (size_t)count * facts_of(tensor.dtype)->bytes);
            else
                for (int64_t i = 0; i < count; i++)
                    set_value(member->dtype, place, i, value_at(tensor.dtype, tensor.data, i));
        }
    }
    return TENSOR_FOUND;
}

#endif
