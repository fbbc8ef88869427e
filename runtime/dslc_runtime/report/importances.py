"""Which of a table's columns the model leans on."""

from dslc_runtime.report.content import Importances
from dslc_runtime.report.markup import Markup, element, number, table


def importances_section(importances: Importances) -> list[Markup]:
    ranked = sorted(importances.losses.items(), key=lambda each: -each[1]["loss"])
    rows = [[column, *map(number, losses.values())] for column, losses in ranked]
    note = (
        f"How much worse each score gets on {importances.rows:,} {importances.split} rows when one "
        "column's values are shuffled. Columns that stand in for each other may each seem to "
        "matter little."
    )
    return [
        element("h2", "Permutation importance"),
        element("p", note),
        table(["", *ranked[0][1]], rows, "importances"),
    ]
