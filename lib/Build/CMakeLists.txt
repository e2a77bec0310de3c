partita_library(PartitaBuild
  SOURCES Descriptions.cpp Executable.cpp Installation.cpp Project.cpp
  LINK PartitaFiles PartitaPlan)
