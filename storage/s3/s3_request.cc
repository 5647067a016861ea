#include "storage/s3/s3_request.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/md5.h>
#include <openssl/sha.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace embank {
namespace {

const unsigned char* Bytes(absl::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string HexSha256(absl::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(Bytes(text), text.size(), reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

// Empty where the system's policy forbids MD5.
std::string Base64Md5(absl::string_view text) {
  std::string digest(MD5_DIGEST_LENGTH, '\0');
  const int done =
      EVP_Digest(text.data(), text.size(), reinterpret_cast<unsigned char*>(digest.data()), nullptr,
                 EVP_md5(), nullptr);
  return done == 1 ? absl::Base64Escape(digest) : "";
}

std::string Hmac(absl::string_view key, absl::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  HMAC(EVP_sha256(), key.data(), key.size(), Bytes(text), text.size(),
       reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

std::string PercentEncode(absl::string_view text, absl::string_view kept = "-._~") {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains(kept, c)) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

// Adds Signature Version 4 to the headers.
void AddSignature(const S3Request& request, const std::string& path, const std::string& region,
                  const S3Credentials& key, absl::Time now,
                  std::map<std::string, std::string>& headers) {
  const std::string time = absl::FormatTime("%Y%m%dT%H%M%SZ", now, absl::UTCTimeZone());
  const std::string body_hash = HexSha256(request.body);
  headers["x-amz-content-sha256"] = body_hash;
  headers["x-amz-date"] = time;
  if (!key.session_token.empty()) headers["x-amz-security-token"] = key.session_token;
  std::string names;
  std::string canonical =
      absl::StrCat(request.method, "\n", path, "\n", QueryString(request.query), "\n");
  for (const auto& [name, value] : headers) {
    absl::StrAppend(&names, names.empty() ? "" : ";", name);
    absl::StrAppend(&canonical, name, ":", value, "\n");
  }
  absl::StrAppend(&canonical, "\n", names, "\n", body_hash);

  const std::string scope = absl::StrCat(time.substr(0, 8), "/", region, "/s3/aws4_request");
  std::string secret = "AWS4" + key.secret_access_key;
  for (const absl::string_view part : absl::StrSplit(scope, '/')) secret = Hmac(secret, part);
  const std::string signature = Hmac(
      secret, absl::StrCat("AWS4-HMAC-SHA256\n", time, "\n", scope, "\n", HexSha256(canonical)));
  headers["authorization"] =
      absl::StrCat("AWS4-HMAC-SHA256 Credential=", key.access_key_id, "/", scope,
                   ", SignedHeaders=", names, ", Signature=", absl::BytesToHexString(signature));
}

}  // namespace

std::string QueryString(const std::map<std::string, std::string>& fields) {
  return absl::StrJoin(fields, "&", [](std::string* out, auto& field) {
    absl::StrAppend(out, field.first, "=", PercentEncode(field.second));
  });
}

HttpRequest Sign(const S3Request& request, const S3Settings& settings,
                 const S3Credentials& credentials, absl::Time now) {
  std::string path = settings.bucket_path;
  if (path.empty() || !request.key.empty()) path += "/" + PercentEncode(request.key, "-._~/");
  std::map<std::string, std::string> headers = request.headers;
  headers["host"] = settings.host;
  if (request.method == "PUT") {
    if (std::string md5 = Base64Md5(request.body); !md5.empty())
      headers["content-md5"] = std::move(md5);
  }
  if (credentials.bearer_token.empty()) {
    AddSignature(request, path, settings.region, credentials, now, headers);
  } else {
    headers["authorization"] = "Bearer " + credentials.bearer_token;
  }
  if (request.method == "PUT" || request.method == "POST") {
    headers["content-type"] = "application/octet-stream";
  }

  HttpRequest wire{
      .method = request.method,
      .url = absl::StrCat(settings.scheme, "://", settings.host, path,
                          request.query.empty() ? "" : "?", QueryString(request.query)),
      .body = request.body,
      // That is the request that has the server join the parts of an upload.
      .may_stall = request.method == "POST" && !request.body.empty(),
      .advice = absl::StrCat("check the network, ", settings.names.region, " and ",
                             settings.names.endpoint)};
  for (const auto& [name, value] : headers)
    wire.header_lines.push_back(absl::StrCat(name, ": ", value));
  return wire;
}

}  // namespace embank
