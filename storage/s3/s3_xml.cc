#include "storage/s3/s3_xml.h"

#include <pugixml.hpp>
#include <sstream>

namespace embank {

std::vector<std::string> XmlTexts(absl::string_view document, const char* path) {
  pugi::xml_document parsed;
  if (!parsed.load_buffer(document.data(), document.size())) return {};
  std::vector<std::string> texts;
  for (const pugi::xpath_node& found : parsed.select_nodes(path)) {
    texts.emplace_back(found.node().child_value());
  }
  return texts;
}

std::string XmlText(absl::string_view document, const char* path) {
  const std::vector<std::string> texts = XmlTexts(document, path);
  return texts.empty() ? "" : texts.front();
}

std::string CompleteUploadXml(const std::vector<std::string>& etags) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("CompleteMultipartUpload");
  root.append_attribute("xmlns") = "http://s3.amazonaws.com/doc/2006-03-01/";
  for (size_t i = 0; i < etags.size(); ++i) {
    pugi::xml_node part = root.append_child("Part");
    part.append_child("PartNumber").text() = i + 1;
    part.append_child("ETag").text() = etags[i].c_str();
  }
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return text.str();
}

}  // namespace embank
