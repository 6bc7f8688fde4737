"""The command line: one thin module per command, listed in `main.COMMANDS`."""
