partita_tool(partita-translate
  SOURCES Main.cpp
  LINK PartitaEmit PartitaExport PartitaImport PartitaInspect PartitaPlan)
