#include "storage/s3/s3_http.h"

#include <curl/curl.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "storage/base/bytes.h"

namespace embank {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kStalledSeconds = 30;
constexpr long kRequestSeconds = 600;

// Far above any range or listing that we ask for.
constexpr size_t kMaxReplyBytes = 64 * kMiB;

size_t TakeBody(const char* data, size_t /*one*/, size_t size, void* reply) {
  std::string& body = static_cast<S3Reply*>(reply)->body;
  if (body.size() + size > kMaxReplyBytes) return 0;
  body.append(data, size);
  return size;
}

size_t TakeHeader(const char* data, size_t /*one*/, size_t size, void* reply) {
  const std::pair<absl::string_view, absl::string_view> header =
      absl::StrSplit(absl::string_view(data, size), absl::MaxSplits(':', 1));
  static_cast<S3Reply*>(reply)->headers[absl::AsciiStrToLower(header.first)] =
      std::string(absl::StripAsciiWhitespace(header.second));
  return size;
}

absl::Status TransportError(CURLcode code, const HttpRequest& request) {
  const std::string& url = request.url;
  const std::string server = url.substr(0, url.find('/', url.find("//") + 2));
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return absl::FailedPreconditionError(
          absl::StrCat("cannot trust ", server, " (", curl_easy_strerror(code),
                       "): set AWS_CA_BUNDLE to a file with the certificate of its authority"));
    case CURLE_WRITE_ERROR:
      return absl::FailedPreconditionError(
          absl::StrCat(server, " sent far more than was asked for: check that it speaks S3"));
    default:
      return absl::UnavailableError(absl::StrCat("no answer from ", server, " (",
                                                 curl_easy_strerror(code), "): ", request.advice));
  }
}

}  // namespace

std::string S3Reply::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

S3Http::S3Http() {
  [[maybe_unused]] static const CURLcode once = curl_global_init(CURL_GLOBAL_ALL);
}

S3Http::~S3Http() {
  for (CURL* handle : idle_handles_) curl_easy_cleanup(handle);
}

void* S3Http::TakeHandle() {
  const MutexLock lock(&mu_);
  if (idle_handles_.empty()) return curl_easy_init();
  CURL* handle = idle_handles_.back();
  idle_handles_.pop_back();
  return handle;
}

absl::StatusOr<S3Reply> S3Http::Exchange(const HttpRequest& request, const std::string& ca_bundle) {
  CURL* curl = TakeHandle();
  if (curl == nullptr) return absl::InternalError("libcurl did not start");
  curl_slist* headers = nullptr;
  const absl::Cleanup give_back = [&] {
    curl_easy_reset(curl);
    curl_slist_free_all(headers);
    const MutexLock lock(&mu_);
    idle_handles_.push_back(curl);
  };

  for (const std::string& line : request.header_lines) {
    headers = curl_slist_append(headers, line.c_str());
  }
  if (request.method == "PUT" || request.method == "POST") {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                     static_cast<curl_off_t>(request.body.size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
  }
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  if (request.without_proxy) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  if (!ca_bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, ca_bundle.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kRequestSeconds);
  if (!request.may_stall) {
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStalledSeconds);
  }
  S3Reply reply;
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, TakeBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, TakeHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &reply);

  const CURLcode code = curl_easy_perform(curl);
  if (code != CURLE_OK) return TransportError(code, request);
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  reply.status = status;
  return reply;
}

}  // namespace embank
