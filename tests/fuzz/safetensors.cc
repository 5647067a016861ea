#include "src/formats/safetensors.h"

#include "tests/fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace embank;
  const formats::FileOpener open = fuzz::InMemory(data, size);
  fuzz::CheckTables(formats::OpenSafetensors(fuzz::kPath, open), open);
  return 0;
}
