"""From a model's name and some text to its answers: `partita generate` and `partita.generate`."""
