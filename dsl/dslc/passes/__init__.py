"""A file for each pass over the graph IR. `dslc.pipeline` lists them in order."""
