partita_library(PartitaExport
  SOURCES Additions.cpp Checkpoint.cpp Export.cpp OnnxFile.cpp PretrainedFolder.cpp
          QuantizableNodes.cpp Quantization.cpp Replacements.cpp SafetensorsFile.cpp
  LINK PartitaBuild PartitaImport ONNX::onnx protobuf::libprotobuf)
target_include_directories(PartitaExport PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
