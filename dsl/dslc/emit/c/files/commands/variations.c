/* Training data that differs from epoch to epoch. Each entry has a random stream for each. */
#include "dataset.h"
#include "random.h"

static Stream stream_for(uint64_t seed, uint32_t entry, int64_t epoch) {
    return seeded_stream((uint64_t[]){seed, 0, entry, (uint64_t)epoch}, 4);
}

/* Memory like the entry's, which its values do not lie in now. */
static Tensor other_memory(Rows *rows) {
    Tensor other = rows->spare.data ? rows->spare : rows->original;
    if (other.data == rows->original.data) other.data = allocate(1, bytes_of(&other));
    rows->spare = other;
    return other;
}

void resample(const Entry *entry, Rows *rows, uint64_t seed, int64_t epoch) {
    Stream stream = stream_for(seed, entry->resampling_stream, epoch);
    Tensor drawn = rows->values = other_memory(rows);
    double low = entry->low, high = entry->high;
    double highest = drawn.dtype == FLOAT32 ? nextafterf((float)high, (float)low)
                                            : nextafter(high, low);
    for (int64_t i = 0, count = count_of(&drawn); i < count; i++) {
        double share = next_fraction(&stream);
        double value = fmax(fmin(low * (1 - share) + high * share, highest), low);
        set_value(drawn.dtype, drawn.data, i, is_float(drawn.dtype) ? value : floor(value));
    }
}

/* Each image, perhaps mirrored, and cropped anywhere from a padded copy. */
void augment(const Entry *entry, Rows *rows, uint64_t seed, int64_t epoch) {
    static Buffer room;
    Stream flips = stream_for(seed, entry->augmenting_stream, epoch), corners = flips;
    Tensor source = entry->is_resampled ? rows->values : rows->original;
    Tensor result = rows->values = other_memory(rows);
    const int64_t *shape = entry->form.shape, axis = entry->height_axis - 1;
    int64_t planes = product_of(shape, (int)axis), height = shape[axis], width = shape[axis + 1];
    int64_t depth = product_of(shape + axis + 2, entry->form.rank - (int)axis - 2), next = 0;
    size_t bytes = row_bytes_of(&source);
    for (int64_t image = 0; image < source.shape[0]; image++) next_fraction(&corners);
    for (int64_t image = 0; image < source.shape[0]; image++) {
        void *copy = memcpy(reserve(&room, bytes), (char *)source.data + (size_t)image * bytes, bytes);
        bool is_mirrored = next_fraction(&flips) < 0.5 && entry->flips;
        int64_t top = (int64_t)next_below(&corners, 2u * entry->padding + 1) - entry->padding;
        int64_t left = (int64_t)next_below(&corners, 2u * entry->padding + 1) - entry->padding;
        for (int64_t line = 0; line < planes * height; line++) {
            for (int64_t column = 0; column < width; column++) {
                int64_t y = line % height + top, x = left + (is_mirrored ? width - 1 - column : column);
                bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
                int64_t from = ((line + top) * width + x) * depth;
                for (int64_t each = 0; each < depth; each++)
                    set_value(result.dtype, result.data, next++,
                              is_inside ? value_at(source.dtype, copy, from + each) : entry->fill);
            }
        }
    }
}
