"""`signerd serve`: the process that runs the gate, its port and its background jobs."""
