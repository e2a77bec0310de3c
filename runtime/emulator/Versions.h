// The GPU and the cuDNN that the emulator claims to be. Tests change them.
#pragma once

namespace partita::runtime::emulator {

struct Versions {
  int computeCapability = 90;
  int cudnn = 91900;
};

inline Versions &versions() {
  static Versions instance;
  return instance;
}

} // namespace partita::runtime::emulator
