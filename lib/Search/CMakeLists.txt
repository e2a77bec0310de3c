partita_library(PartitaSearch
  SOURCES Candidates.cpp Corrections.cpp Estimator.cpp Knapsack.cpp Layout.cpp Load.cpp Platform.cpp Profile.cpp
          Profiler.cpp Realize.cpp Refusals.cpp Search.cpp Servers.cpp StageCuts.cpp Standings.cpp
          Steps.cpp Strategies.cpp
  LINK PartitaCost PartitaPipeline)
