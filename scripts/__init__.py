"""Development scripts. A regular package, so that no installed `scripts` package shadows it."""
