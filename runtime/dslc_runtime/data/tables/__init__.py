"""Tables, read through DuckDB a column at a time. No table is ever held as Python objects."""
