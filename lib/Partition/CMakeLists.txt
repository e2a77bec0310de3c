partita_passes(Partition)
partita_library(PartitaPartition
  SOURCES AssignOwners.cpp AssignShardings.cpp AxisBuilder.cpp Choices.cpp ChooseResiduals.cpp
          DivideEpilogue.cpp Experts.cpp FormStages.cpp HoistLossGradient.cpp IntegerProgram.cpp LowerShardings.cpp
          MinimumCut.cpp OffloadActivations.cpp OffloadOptimizer.cpp PadMatmuls.cpp PrefetchWeights.cpp
          PruneCalls.cpp Roles.cpp ScatterMessages.cpp ScheduleTables.cpp ShardingProblem.cpp
          SplitWeightGradients.cpp WeightPins.cpp
  LINK PartitaPlan PartitaTarget highs::highs)
