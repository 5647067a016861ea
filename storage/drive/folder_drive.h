#pragma once

#include <memory>
#include <string>

#include "storage/drive/drive.h"

namespace embank {

// A Drive in a local folder, which is created when the first file needs it. Within one
// filesystem, Upload and Download make hard links instead of copies.
std::unique_ptr<Drive> NewFolderDrive(std::string root);

}  // namespace embank
