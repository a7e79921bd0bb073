"""One module for each op, whose `rows(gpu)` lists what to time."""
