"""The logic of the commands other than a run, without their command-line interface."""
