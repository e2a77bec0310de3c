partita_library(PartitaInspect
  SOURCES Inspection.cpp
  LINK PartitaImport PartitaModel PartitaPipeline)
