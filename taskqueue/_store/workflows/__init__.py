"""The SQL of dependencies, steps and signals. Only tasks with `is_linked` set have any."""
