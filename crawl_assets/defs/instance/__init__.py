"""Parts of the Dagster instance that make runs cheap. dagster.yaml selects them; stock parts work too."""
