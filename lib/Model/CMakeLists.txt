partita_library(PartitaModel
  SOURCES DataType.cpp Dataflow.cpp Initializer.cpp LocalFunctions.cpp Model.cpp ModelFile.cpp
          QuantizableNodes.cpp Roles.cpp Safetensors.cpp Weights.cpp
  LINK PartitaFiles ONNX::onnx protobuf::libprotobuf)
# Half precision is converted, and globs are matched, by the same code that executables use.
target_include_directories(PartitaModel PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
