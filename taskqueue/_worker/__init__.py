"""Running tasks. `bootstrap` assembles the parts."""
