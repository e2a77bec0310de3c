partita_passes(Schedule)
partita_library(PartitaSchedule
  SOURCES AttentionLoops.cpp BatchKernels.cpp Buffers.cpp CheckOrder.cpp DeferSums.cpp
          DuplicateProducers.cpp FormKernels.cpp FuseEpilogues.cpp Fusion.cpp Gelu.cpp
          LegalizeLayouts.cpp LibraryCalls.cpp LibraryForms.cpp MaskedProducts.cpp
          OverlapTransfers.cpp Packing.cpp PlanArena.cpp RepeatElementwise.cpp Scalarize.cpp
          SelectImplementations.cpp SinkViews.cpp StashPools.cpp Views.cpp WriteInPlace.cpp
  LINK PartitaTarget)
