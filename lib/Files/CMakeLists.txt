partita_library(PartitaFiles SOURCES Writing.cpp)
