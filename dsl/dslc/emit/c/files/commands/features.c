#include "features.h"

#include <ctype.h>
#include <stdlib.h>

static bool same_but_for_case(const char *one, const char *other) {
    for (; tolower((unsigned char)*one) == tolower((unsigned char)*other); one++, other++)
        if (!*one) return true;
    return false;
}

bool is_gap(const Conventions *conventions, const char *text) {
    for (int each = 0; each < conventions->gap_count; each++)
        if (!strcmp(text, conventions->gaps[each])) return true;
    return !*text;
}

static bool is_unit(const char *text, const char *unit) {
    size_t length = strlen(unit);
    if (length > 2 && unit[length - 1] == 's') length--;
    return !strncmp(text, unit, length) &&
           (!text[length] || (length > 1 && !strcmp(text + length, "s")));
}

/* NaN for a gap, and infinity for a text that is no number. A unit may stand on either side. */
static double number_in(const char *text, const Conventions *conventions, const char *unit) {
    static Buffer room;
    char mark[] = {conventions->decimal_mark ? conventions->decimal_mark : '.', '\0'};
    bool is_signed = *text == '+' || *text == '-', is_negative = false;
    if (!*text || same_but_for_case(text + is_signed, "nan")) return NAN;
    for (int each = 0; each < conventions->gap_count; each++)
        if (same_but_for_case(text, conventions->gaps[each])) return NAN;
    if (unit && !strncmp(text + is_signed, unit, strlen(unit))) {
        is_negative = *text == '-';
        text += is_signed + strlen(unit);
        text += strspn(text, " ");
        if (is_signed && (*text == '+' || *text == '-')) return INFINITY;
        unit = NULL;
    }
    size_t length = number_length(text, mark);
    const char *rest = text + length + strspn(text + length, " ");
    if (!length || (*rest && !(unit && is_unit(rest, unit)))) return INFINITY;

    char *digits = memcpy(reserve(&room, length + 1), text, length);
    digits[length] = '\0';
    digits[strcspn(digits, ",")] = strchr(digits, ',') ? '.' : '\0';
    double value = is_negative ? -strtod(digits, NULL) : strtod(digits, NULL);
    for (int each = 0; each < conventions->gap_number_count; each++)
        if (value == conventions->gap_numbers[each]) return NAN;
    return value;
}

/* Whether its only mark could set thousands apart, as in 3.750. */
static bool may_be_thousands(const char *text, char mark) {
    text += strcspn(text, "0123456789.,");
    size_t digits = strspn(text, "0123456789");
    return *text != '0' && digits >= 1 && digits <= 3 && text[digits] == mark &&
           strspn(text + digits + 1, "0123456789") == 3;
}

/* Such a cell is a decimal, unless its column leaves that open and another has decimal commas. */
static void refuse_doubtful_points(const Table *table, int64_t column) {
    int64_t doubtful = -1;
    for (int64_t row = table->rows; row--;) {
        if (may_be_thousands(cell_at(table, row, column), '.')) doubtful = row;
        else if (strchr(cell_at(table, row, column), '.')) return;
    }
    for (int64_t each = 0; doubtful >= 0 && each < table->rows * table->width; each++) {
        const char *text = table->cells[each];
        if (strchr(text, ',') && !text[number_length(text, ",")] && !may_be_thousands(text, ','))
            fail("%s may be a decimal or a number of thousands, since other cells have decimal "
                 "commas; write all numbers with a point, and no mark for thousands",
                 describe_cell(table, doubtful, column));
    }
}

double *read_numbers(const Table *table, const Conventions *conventions, int64_t column,
                     const char *unit) {
    double *values = allocate(table->rows, sizeof(double));
    for (int64_t row = 0; row < table->rows; row++)
        if (isinf(values[row] = number_in(cell_at(table, row, column), conventions, unit)))
            fail("%s is not a plain number%s; write it as in -1234%c5, or leave it empty for a gap",
                 describe_cell(table, row, column), unit ? text_of(" of '%s'", unit) : "",
                 conventions->decimal_mark ? conventions->decimal_mark : '.');
    if (!conventions->decimal_mark) refuse_doubtful_points(table, column);
    return values;
}

void store_features(const Table *table, const Conventions *conventions, const Column *column,
                    const double *values, void (*expand)(double, double *), Tensor *matrix,
                    int64_t first) {
    int64_t place = needed_column(table, column->name), far_row = -1;
    double reach = conventions->far * (column->high - column->low);
    for (int64_t row = 0; row < table->rows; row++) {
        double value = values[row], features[MOST_FEATURES_OF_A_VALUE];
        if (far_row < 0 && (value < column->low - reach || value > column->high + reach))
            far_row = row;
        expand(value, features);
        for (int each = 0; each < column->features; each++) {
            bool is_filled = is_float(column->dtype) && (isnan(value) || column->fixed >> each & 1);
            double feature = is_filled ? column->fill[each] : features[each];
            if (!can_hold(column->dtype, feature))
                fail("%s is not a valid %s; mend it", describe_cell(table, row, place),
                     facts_of(column->dtype)->name);
            if (column->dtype == FLOAT32) feature = (float)feature;
            set_value(matrix->dtype, matrix->data, row * matrix->shape[1] + first + each, feature);
        }
    }
    if (far_row >= 0)
        warning("%s lies far outside the training range; do not trust such rows",
                describe_cell(table, far_row, place));
}

/* The second feature, which only some columns have, flags a gap. */
static void as_it_is(double value, double *features) { features[0] = value, features[1] = 0; }

void encode_numbers(const Table *table, const Conventions *conventions, const Column *column,
                    Tensor *matrix, int64_t first) {
    int64_t place = needed_column(table, column->name);
    double *values = read_numbers(table, conventions, place, column->unit);
    store_features(table, conventions, column, values, as_it_is, matrix, first);
}

/* Training saw one value, and learnt nothing of any other. So the cells are not even read. */
void encode_constant(const Table *table, const Conventions *conventions, const Column *column,
                     Tensor *matrix, int64_t first) {
    (void)conventions;
    for (int64_t row = 0; row < table->rows; row++)
        for (int each = 0; each < column->features; each++)
            set_value(matrix->dtype, matrix->data, row * matrix->shape[1] + first + each,
                      column->fill[each]);
}

Tensor encode_columns(const Table *table, const Conventions *conventions, const Column *columns,
                      int count, Dtype dtype) {
    int64_t width = 0, first = 0;
    for (int each = 0; each < count; each++) width += columns[each].features;
    Tensor matrix = new_matrix(dtype, table->rows, width);
    for (const Column *column = columns; column < columns + count; first += column++->features)
        column->encode(table, conventions, column, &matrix, first);
    return matrix;
}

static bool is_labelled_total(const Table *table, int64_t column) {
    static const char *const words[] = {
        "total", "totals", "totale", "sum", "summe", "gesamt", "somme", "合计", "合計",
    };
    const char *last = cell_at(table, table->rows - 1, column);
    for (int64_t row = 0; row < table->rows - 1; row++)
        if (!strcmp(cell_at(table, row, column), last)) return false;
    char *word = folded(last);
    if (!strncmp(word, "grand ", 6)) word += 6;
    else if (!strncmp(word, "sub", 3)) word += word[3] == ' ' ? 4 : 3;
    if (has_suffix(word, ":")) word[strlen(word) - 1] = '\0';
    for (size_t each = 0; each < sizeof words / sizeof *words; each++)
        if (!strcmp(word, words[each])) return true;
    return false;
}

static bool sums_the_rest(const Table *table, const Conventions *conventions, int64_t column) {
    double last = number_in(cell_at(table, table->rows - 1, column), conventions, NULL), sum = 0;
    int64_t positive = 0;
    for (int64_t row = 0; isfinite(last) && row < table->rows - 1; row++) {
        double value = number_in(cell_at(table, row, column), conventions, NULL);
        if (!isfinite(value)) continue;
        if (value >= last) return false;
        sum += value;
        positive += value > 0;
    }
    return positive >= 8 && fabs(sum - last) <= 1e-6 * fabs(last);
}

/* A last row that is labelled as a total, or has gaps and sums a column, is not data. */
static void refuse_total_row(const Table *table, const Conventions *conventions) {
    int64_t last = table->rows - 1, filled = 0;
    bool is_total = false, has_gaps = false;
    for (int64_t column = 0; last >= 2 && column < table->width; column++) {
        if (!*cell_at(table, last, column)) has_gaps |= *table->names[column] != '\0';
        else if (filled++ < 2) is_total |= is_labelled_total(table, column);
    }
    for (int64_t column = 0; has_gaps && column < table->width; column++)
        is_total |= sums_the_rest(table, conventions, column);
    if (is_total)
        fail("%s, line %lld: this is a row of totals; remove it", table->path,
             (long long)table->lines[last]);
}

/* Columns that have no names are the training table's, with or without its targets. */
static void name_by_places(Table *table, const Conventions *conventions) {
    int64_t named = 0;
    for (int place = 0; place < conventions->width; place++) {
        if (table->width != conventions->width && conventions->is_target[place]) continue;
        if (named < table->width) table->names[named] = text_of("column %d", place + 1);
        named++;
    }
    if (named != table->width)
        fail("%s has %lld columns; with no header, it needs the %d of the training table, or those "
             "that are not its target", table->path, (long long)table->width, conventions->width);
}

Table read_table(Buffer file, const char *path, const Conventions *conventions) {
    Table table = parse_csv(file, path, conventions->width == 0);
    if (conventions->width) name_by_places(&table, conventions);
    refuse_total_row(&table, conventions);
    return table;
}
