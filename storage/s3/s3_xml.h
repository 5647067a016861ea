// The XML documents of S3's protocol.

#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace embank {

// The texts of the elements at an XPath such as "/Error/Code"; none in a malformed document.
std::vector<std::string> XmlTexts(absl::string_view document, const char* path);

// The first of those, or an empty string.
std::string XmlText(absl::string_view document, const char* path);

// The body of the request that joins the parts with these ETags.
std::string CompleteUploadXml(const std::vector<std::string>& etags);

}  // namespace embank
