partita_passes(Sync)
partita_library(PartitaSync
  SOURCES AttachServers.cpp FormServers.cpp FormWorkers.cpp HalveGradients.cpp MomentumExchange.cpp
          Replica.cpp SendLargest.cpp SendSigns.cpp TrainLocally.cpp
  LINK PartitaExec PartitaPlan)
