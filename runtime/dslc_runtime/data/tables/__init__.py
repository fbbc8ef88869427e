"""Tables, read a column at a time. No file's cells are ever all held as Python objects."""
