"""The `fastgp` command. Each subcommand imports what it needs when it runs, so that the others start quickly."""
