partita_passes(Generate)
partita_library(PartitaGenerate LINK PartitaExec)
