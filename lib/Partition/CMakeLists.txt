partita_passes(Partition)
partita_library(PartitaPartition
  SOURCES AssignOwners.cpp AssignShardings.cpp AxisBuilder.cpp Choices.cpp ChooseResiduals.cpp
          DivideEpilogue.cpp Experts.cpp FormStages.cpp IntegerProgram.cpp LowerShardings.cpp
          MinimumCut.cpp OffloadActivations.cpp OffloadOptimizer.cpp PrefetchWeights.cpp
          PruneCalls.cpp Roles.cpp ScatterMessages.cpp ScheduleTables.cpp ShardingProblem.cpp
          SplitWeightGradients.cpp WeightPins.cpp
  LINK PartitaDist PartitaPlan highs::highs)
