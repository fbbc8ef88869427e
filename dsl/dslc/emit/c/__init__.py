"""A stand-alone project in C. `files/` has the parts that are the same for every model."""
