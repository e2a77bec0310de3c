partita_library(PartitaTarget
  SOURCES Bands.cpp Forecast.cpp Operations.cpp Selection.cpp
  LINK PartitaExec)
