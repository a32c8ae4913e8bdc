"""One module per command, with its Python function and the `run_command` that the CLI calls."""
