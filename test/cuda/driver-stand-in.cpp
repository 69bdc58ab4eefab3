// A libcuda.so.1 that describes the card in STAND_IN_CARD: "status major minor version".
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace {

int field(int index) {
  std::istringstream fields(std::getenv("STAND_IN_CARD"));
  int value = 0;
  for (int i = 0; i <= index; i++) fields >> value;
  return value;
}

int answer(int* out, int value) {
  *out = value;
  return 0;
}

}  // namespace

extern "C" {
int cuInit(unsigned /*flags*/) { return field(0); }
int cuDeviceGet(int* card, int ordinal) { return answer(card, ordinal); }
int cuDriverGetVersion(int* version) { return answer(version, field(3)); }
int cuDeviceGetName(char* name, int size, int /*card*/) { return std::snprintf(name, size, "Stand-in") < 0 ? 1 : 0; }
int cuDeviceGetAttribute(int* value, int attribute, int /*card*/) {
  return attribute == 75 || attribute == 76 ? answer(value, field(attribute - 74)) : 1;
}
}
