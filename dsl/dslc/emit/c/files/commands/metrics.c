#include "metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void *start(Tally *tally, size_t bytes) {
    *tally = (Tally){.ranked = tally->ranked, .room = tally->room};
    return memset(reserve(&tally->room, bytes), 0, bytes);
}

void start_classes(Tally *tally, int64_t classes, bool keeps_ranks) {
    tally->right = start(tally, 3 * (size_t)classes * sizeof(int64_t));
    tally->predicted = tally->right + classes;
    tally->actual = tally->predicted + classes;
    tally->classes = classes;
    tally->keeps_ranks = keeps_ranks;
}

void start_values(Tally *tally, int64_t columns) {
    tally->mean = start(tally, 2 * (size_t)columns * sizeof(double));
    tally->spread = tally->mean + columns;
    tally->columns = columns;
}

static void add_derivatives(Tally *tally, const double *logits, int64_t actual, double log_sum) {
    double expected = 0;
    for (int64_t each = 0; each < tally->classes; each++)
        expected += exp(logits[each] - log_sum) * logits[each];
    for (int64_t each = 0; each < tally->classes; each++) {
        tally->curvature += exp(logits[each] - log_sum) * pow(logits[each] - expected, 2);
        tally->margin += (logits[actual] - logits[each]) / (double)tally->classes;
    }
    tally->slope += expected - logits[actual];
}

/* One more row of a random class keeps a model with no mistakes from growing sure without end. */
double calibrating_factor(const Tally *tally) {
    double slope = tally->slope + tally->margin / (double)(tally->count + 1);
    if (!(tally->curvature > 0 && isfinite(slope + tally->curvature))) return 1;
    return fmin(fmax(1 - slope / tally->curvature, 0.7), 1.4);
}

void add_class(Tally *tally, const double *logits, int64_t actual) {
    int64_t classes = tally->classes, chosen = 0;
    double sum = 0;
    for (int64_t each = 1; each < classes; each++)
        if (logits[each] > logits[chosen]) chosen = each;
    for (int64_t each = 0; each < classes; each++) sum += exp(logits[each] - logits[chosen]);
    tally->right[actual] += chosen == actual;
    tally->predicted[chosen]++;
    tally->actual[actual]++;
    tally->negative_log_likelihood -= logits[actual] - logits[chosen] - log(sum);
    add_derivatives(tally, logits, actual, logits[chosen] + log(sum));
    if (tally->keeps_ranks) {
        int64_t first = tally->count * (classes + 1);
        double *ranked = reserve(&tally->ranked, (size_t)(first + classes + 1) * sizeof(double));
        ranked[first++] = (double)actual;
        /* Of two classes, the margin keeps apart rows whose probabilities round to 1. */
        for (int64_t each = 0; each < classes; each++)
            ranked[first++] = classes == 2 ? logits[each] - logits[1 - each]
                                           : logits[each] - logits[chosen] - log(sum);
    }
    tally->count++;
}

/* Welford's update, which loses nothing when the mean is far larger than the spread. */
void add_value(Tally *tally, double predicted, double actual) {
    int64_t column = tally->count % tally->columns, rows = tally->count++ / tally->columns + 1;
    double gap = actual - tally->mean[column];
    tally->mean[column] += gap / (double)rows;
    tally->spread[column] += gap * (actual - tally->mean[column]);
    tally->absolute_error += fabs(predicted - actual);
    tally->squared_error += (predicted - actual) * (predicted - actual);
}

static double ratio(double top, double bottom) { return bottom != 0 ? top / bottom : NAN; }

typedef struct {
    double score;
    bool is_positive;
} Ranked;

static int by_score(const void *one, const void *other) {
    double a = ((const Ranked *)one)->score, b = ((const Ranked *)other)->score;
    return (a > b) - (a < b);
}

/* The chance that a positive row outscores a negative one. A tie counts as a half. */
static double area_under_roc(const Tally *tally, int64_t class) {
    static Buffer room;
    Ranked *rows = reserve(&room, (size_t)tally->count * sizeof *rows);
    const double *stored = tally->ranked.data;
    for (int64_t row = 0; row < tally->count; row++, stored += tally->classes + 1)
        rows[row] = (Ranked){stored[1 + class], stored[0] == (double)class};
    qsort(rows, (size_t)tally->count, sizeof *rows, by_score);
    double wins = 0, below = 0;
    for (int64_t first = 0, end = 0; first < tally->count; first = end) {
        double tied[2] = {0, 0};
        do tied[rows[end].is_positive]++;
        while (++end < tally->count && rows[end].score == rows[first].score);
        wins += tied[1] * (below + tied[0] / 2);
        below += tied[0];
    }
    return ratio(wins, below * ((double)tally->count - below));
}

static double f1_of(const Tally *tally, int64_t class) {
    int64_t both = tally->predicted[class] + tally->actual[class];
    return both ? 2 * (double)tally->right[class] / (double)both : 0;
}

static double metric_of_classes(const Tally *tally, const char *name) {
    bool is_area = !strcmp(name, "roc_auc");
    double sum = 0, count = 0;
    if (!strcmp(name, "perplexity"))
        return exp(ratio(tally->negative_log_likelihood, (double)tally->count));
    if (!strcmp(name, "accuracy")) {
        for (int64_t class = 0; class < tally->classes; class++) sum += (double)tally->right[class];
        return ratio(sum, (double)tally->count);
    }
    if (tally->classes == 2 && strcmp(name, "macro_f1"))
        return is_area ? area_under_roc(tally, 1) : f1_of(tally, 1);
    for (int64_t class = 0; class < tally->classes; class++) {
        if (!tally->actual[class] && (is_area || !tally->predicted[class])) continue;
        sum += is_area ? area_under_roc(tally, class) : f1_of(tally, class);
        count++;
    }
    return ratio(sum, count);
}

double metric_of(const Tally *tally, const char *name) {
    if (tally->classes) return metric_of_classes(tally, name);
    double count = (double)tally->count, spread = 0, squares = 0;
    for (int64_t column = 0; column < tally->columns; column++) {
        spread += tally->spread[column];
        squares += count / (double)tally->columns * tally->mean[column] * tally->mean[column];
    }
    if (!strcmp(name, "mae")) return ratio(tally->absolute_error, count);
    if (!strcmp(name, "rmse")) return sqrt(ratio(tally->squared_error, count));
    if (!strcmp(name, "r2")) return 1 - ratio(tally->squared_error, spread);
    return sqrt(ratio(tally->squared_error, spread + squares));
}
