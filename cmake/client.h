// Installed as <embank/client.h>.

#pragma once

#include "src/client/client.h"  // IWYU pragma: export
