"""Training members: from a configuration, through fold fits on workers, to the store."""
