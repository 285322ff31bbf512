"""One function per asset, the state that they share in a run, and the planning of runs."""
