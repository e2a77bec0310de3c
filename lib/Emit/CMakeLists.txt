partita_library(PartitaEmit
  SOURCES CallText.cpp Expressions.cpp Extents.cpp FunctionText.cpp KernelForm.cpp KernelText.cpp
          Numbering.cpp Runs.cpp Source.cpp Spelling.cpp Tables.cpp
  LINK PartitaExec PartitaPlan)
