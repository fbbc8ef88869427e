/* Dates in ISO form, such as 2024-03-09 and 2024-03-09T14:30:00+01:00, as features. */
#include <stdlib.h>

#include "features.h"

enum { SECONDS_A_DAY = 86400, DAYS_BEFORE_1970 = 719162 };

static bool takes(const char **text, const char *marks) {
    if (!**text || !strchr(marks, **text)) return false;
    ++*text;
    return true;
}

static bool takes_number(const char **text, int digits, int least, int most, int *number) {
    for (*number = 0; digits--; *number = 10 * *number + ((*text)[-1] - '0'))
        if (!takes(text, "0123456789")) return false;
    return *number >= least && *number <= most;
}

static bool takes_day(const char **text, double *seconds) {
    int lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}, year, month, day;
    if (!takes_number(text, 4, 1, 9999, &year) || !takes(text, "-")) return false;
    lengths[1] += year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if (!takes_number(text, 2, 1, 12, &month) || !takes(text, "-")) return false;
    if (!takes_number(text, 2, 1, lengths[month - 1], &day)) return false;
    int years = year - 1, days = 365 * years + years / 4 - years / 100 + years / 400 + day - 1;
    while (--month) days += lengths[month - 1];
    *seconds = (double)(days - DAYS_BEFORE_1970) * SECONDS_A_DAY;
    return true;
}

/* A time without an offset is taken to be in UTC. */
static bool takes_time(const char **text, double *seconds) {
    int hours, minutes, whole = 0;
    if (!takes_number(text, 2, 0, 23, &hours) || !takes(text, ":")) return false;
    if (!takes_number(text, 2, 0, 59, &minutes)) return false;
    if (takes(text, ":")) {
        if (!takes_number(text, 2, 0, 59, &whole)) return false;
        if (takes(text, "."))
            for (double worth = 0.1; takes(text, "0123456789"); worth /= 10)
                *seconds += worth * ((*text)[-1] - '0');
    }
    *seconds += 3600 * hours + 60 * minutes + whole;
    if (takes(text, "Z") || !takes(text, "+-")) return true;
    int sign = (*text)[-1] == '-' ? -1 : 1;
    minutes = 0;
    if (!takes_number(text, 2, 0, 23, &hours)) return false;
    if ((takes(text, ":") || **text) && !takes_number(text, 2, 0, 59, &minutes)) return false;
    *seconds -= sign * (3600 * hours + 60 * minutes);
    return true;
}

/* The days since 1970, then the sine and cosine of the day's, week's and year's cycles. */
static void with_cycles(double days, double *features) {
    static const double periods[] = {1, 7, 365.2425}, turn = 6.283185307179586;
    *features++ = days;
    for (int each = 0; each < 3; each++) {
        double part = fmod(days, periods[each]);
        double angle = turn * ((part < 0 ? part + periods[each] : part) / periods[each]);
        *features++ = sin(angle);
        *features++ = cos(angle);
    }
}

void encode_dates(const Table *table, const Conventions *conventions, const Column *column,
                  Tensor *matrix, int64_t first) {
    int64_t place = needed_column(table, column->name);
    double *days = allocate(table->rows, sizeof(double));
    for (int64_t row = 0; row < table->rows; row++) {
        const char *text = cell_at(table, row, place);
        double day = NAN, time = 0;
        if (!is_gap(conventions, text) &&
            (!takes_day(&text, &day) || (takes(&text, "T ") && !takes_time(&text, &time)) || *text))
            fail("%s is not a date in ISO form; write it as in 2024-03-09 or 2024-03-09T14:30:00",
                 describe_cell(table, row, place));
        days[row] = (day + time) / SECONDS_A_DAY;
    }
    store_features(table, conventions, column, days, with_cycles, matrix, first);
}
