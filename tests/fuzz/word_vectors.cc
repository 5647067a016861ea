#include "src/formats/word_vectors.h"

#include "tests/fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace embank;
  const formats::FileOpener open = fuzz::InMemory(data, size);
  fuzz::CheckSource(formats::NewWordVectorSource({fuzz::kPath}, {}, open));
  for (const formats::Tokens tokens : {formats::Tokens::kIntegers, formats::Tokens::kNone}) {
    fuzz::CheckSource(formats::NewWordVectorSource({fuzz::kPath, fuzz::kPath}, {tokens}, open));
  }
  return 0;
}
