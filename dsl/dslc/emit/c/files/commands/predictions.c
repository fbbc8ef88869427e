/* Turning a network's first output into answers, and writing them. */
#include "predictor.h"

typedef struct {
    const Target *target;
    const Tensor *output;
    int64_t rows, answers; /* in a row */
    int64_t classes;       /* of each answer; 0 for values */
} Layout;

static Tensor in_own_units(Tensor output, const Target *target) {
    if (!target->scale_count) return output;
    output = converted(output, FLOAT64, "the output");
    double *values = output.data;
    for (int64_t i = 0, count = count_of(&output); i < count; i++) {
        values[i] = unscaled(target, values[i], i);
        if (target->is_log1p) values[i] = expm1(values[i]);
    }
    return output;
}

static Layout layout_of(const Tensor *output, const Target *target) {
    Layout layout = {target, output, 1, 1, target->kind == BINARY ? 2 : 0};
    int rank = output->rank;
    if (target->kind == CLASSES) layout.classes = rank ? output->shape[--rank] : 1;
    if (rank) {
        layout.rows = output->shape[0];
        layout.answers = product_of(output->shape + 1, rank - 1);
    }
    return layout;
}

/* A class's logit or probability. */
static double score(const Layout *layout, int64_t answer, int64_t class) {
    if (layout->target->kind == CLASSES)
        return element(layout->output, answer * layout->classes + class);
    double value = element(layout->output, answer);
    if (class == 1) return value;
    if (!layout->target->holds_probabilities) return 0;
    return layout->output->dtype == FLOAT32 ? (float)(1 - value) : 1 - value;
}

static int64_t likeliest(const Layout *layout, int64_t answer) {
    int64_t best = 0;
    for (int64_t class = 1; class < layout->classes && !isnan(score(layout, answer, best)); class++)
        if (!(score(layout, answer, class) <= score(layout, answer, best))) best = class;
    return best;
}

/* Of the classes from `first` on. */
static void print_probabilities(FILE *out, const Layout *layout, int64_t answer, int64_t first) {
    double top = score(layout, answer, likeliest(layout, answer)), sum = 0;
    for (int64_t class = 0; class < layout->classes; class++)
        sum += exp(score(layout, answer, class) - top);
    for (int64_t class = first; class < layout->classes; class++) {
        double value = score(layout, answer, class);
        if (!layout->target->holds_probabilities) value = exp(value - top) / sum;
        fputc(',', out);
        print_number(out, layout->output->dtype,
                     layout->output->dtype == FLOAT64 ? value : (float)value);
    }
}

/* What tells a row's answers apart: the target's columns, and a number from 1. */
static const char *position_name(const Layout *layout, long long place) {
    const char *const *columns = layout->target->columns;
    int count = layout->target->column_count;
    if (layout->answers == 1) return "";
    if (count == layout->answers) return text_of("_%s", columns[place]);
    if (count > 1 && layout->answers % count == 0)
        return text_of("_%s_%lld", columns[place % count], place / count + 1);
    return text_of("_%lld", place + 1);
}

static void print_header(FILE *out, const Layout *layout, const Label *labels, int label_count) {
    const Target *target = layout->target;
    const char **names = allocate(2 * layout->answers + layout->classes, sizeof *names);
    int64_t count = 0;
    for (int64_t place = 0; place < layout->answers; place++)
        names[count++] = text_of("prediction%s", position_name(layout, place));
    for (int64_t class = 0; layout->answers == 1 && class < layout->classes; class++)
        names[count++] = class < target->name_count
                             ? text_of("probability_%s", target->names[class])
                             : text_of("probability_%lld", (long long)class);
    if (target->kind == BINARY && layout->answers > 1)
        for (int64_t place = 0; place < layout->answers; place++)
            names[count++] = text_of("probability%s", position_name(layout, place));

    for (int64_t each = 0; each < count; each++) {
        if (each) fputc(',', out);
        print_cell(out, names[each]);
    }
    for (const Label *label = labels; label < labels + label_count; label++) {
        bool is_taken = false;
        for (int64_t each = 0; each < count; each++) is_taken |= !strcmp(names[each], label->name);
        fputc(',', out);
        print_cell(out, is_taken ? text_of("input_%s", label->name) : label->name);
    }
    fputc('\n', out);
}

static void print_answers(FILE *out, const Layout *layout, int64_t row) {
    const Target *target = layout->target;
    int64_t first = row * layout->answers, end = first + layout->answers;
    for (int64_t answer = first; answer < end; answer++) {
        int64_t class = layout->classes ? likeliest(layout, answer) : -1;
        if (answer > first) fputc(',', out);
        if (class >= target->name_count) fprintf(out, "%lld", (long long)class);
        else if (class >= 0) print_cell(out, target->names[class]);
        else if (layout->output->dtype == INT64) /* which a double would round */
            fprintf(out, "%lld", (long long)((const int64_t *)layout->output->data)[answer]);
        else print_number(out, layout->output->dtype, element(layout->output, answer));
    }
    if (layout->classes && (layout->answers == 1 || target->kind == BINARY))
        for (int64_t answer = first; answer < end; answer++)
            print_probabilities(out, layout, answer, layout->answers > 1);
}

void write_predictions(Tensor output, const Target *target, const Label *labels, int label_count,
                       const char *path) {
    output = in_own_units(output, target);
    if (path && has_suffix(path, ".npy")) {
        write_npy(&output, path);
        return;
    }
    Layout layout = layout_of(&output, target);
    for (int each = 0; each < label_count; each++) {
        if (labels[each].table->rows == layout.rows) continue;
        warning("the first output has no row for each input row, so no column is copied");
        label_count = 0;
    }
    FILE *out = path ? start_writing(path) : stdout;
    print_header(out, &layout, labels, label_count);
    for (int64_t row = 0; row < layout.rows; row++) {
        print_answers(out, &layout, row);
        for (const Label *label = labels; label < labels + label_count; label++) {
            fputc(',', out);
            print_cell(out, cell_at(label->table, row, label->column));
        }
        fputc('\n', out);
    }
    if (path) finish_writing(out, path);
    else if (fflush(out) || ferror(out)) fail("cannot print the predictions");
}
