"""Child processes, and the timeouts and signals that stop them."""
