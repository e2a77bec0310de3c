partita_passes(Schedule)
partita_library(PartitaSchedule
  SOURCES Buffers.cpp CheckOrder.cpp FormKernels.cpp Fusion.cpp LegalizeLayouts.cpp LibraryCalls.cpp
          LibraryForms.cpp MaskedProducts.cpp OverlapTransfers.cpp Packing.cpp PlanArena.cpp
          RepeatElementwise.cpp Scalarize.cpp StashPools.cpp Views.cpp
  LINK PartitaExec)
