"""The entry points: `compare` and its dry run `plan`, and `replay`."""
