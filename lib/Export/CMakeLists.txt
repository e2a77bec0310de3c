partita_library(PartitaExport
  SOURCES Additions.cpp Checkpoint.cpp Export.cpp OnnxFile.cpp PretrainedFolder.cpp Quantization.cpp
          Replacements.cpp SafetensorsFile.cpp
  LINK PartitaFiles PartitaModel ONNX::onnx protobuf::libprotobuf)
# Fingerprints are hashed by the same code that executables use.
target_include_directories(PartitaExport PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
