partita_passes(Normalize)
partita_library(PartitaNormalize LINK PartitaExec)
