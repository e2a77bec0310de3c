"""What `partita train` adds to the other commands: their order, their flags, and a cache."""
