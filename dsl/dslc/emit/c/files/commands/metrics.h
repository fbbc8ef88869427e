/* Metrics, tallied batch by batch. */
#ifndef DSLC_METRICS_H
#define DSLC_METRICS_H

#include "system.h"

typedef struct {
    int64_t count;

    int64_t classes, *right, *predicted, *actual; /* the last three by class */
    double negative_log_likelihood;
    /* Of that, by a factor on the logits; and of the right class's logit over the mean one. */
    double slope, curvature, margin;
    bool keeps_ranks;
    Buffer ranked; /* for roc_auc: of each answer, its label and then its score for each class */

    int64_t columns;
    double absolute_error, squared_error, *mean, *spread; /* spread is the sum of (x - mean)^2 */

    Buffer room;
} Tally;

/* Each empties the tally, and reuses its memory. */
void start_classes(Tally *tally, int64_t classes, bool keeps_ranks);
void start_values(Tally *tally, int64_t columns);

void add_class(Tally *tally, const double *logits, int64_t actual);
/* In the target's own units, a row after another. */
void add_value(Tally *tally, double predicted, double actual);

/* One step of Newton's method toward the factor on the logits that has the least log-loss. */
double calibrating_factor(const Tally *tally);

/* NaN where the metric is undefined. */
double metric_of(const Tally *tally, const char *name);

#endif
