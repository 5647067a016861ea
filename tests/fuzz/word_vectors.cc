#include "src/formats/word_vectors.h"

#include "tests/fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace embank;
  const formats::FileOpener open = fuzz::InMemory(data, size);
  fuzz::CheckSource(formats::NewWordVectorSource({fuzz::kPath}, /*integer_tokens=*/false, open));
  fuzz::CheckSource(
      formats::NewWordVectorSource({fuzz::kPath, fuzz::kPath}, /*integer_tokens=*/true, open));
  return 0;
}
