#include "storage/s3/s3_identity.h"

#include <openssl/evp.h>
#include <openssl/pem.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "storage/base/bytes.h"
#include "storage/base/clock.h"
#include "storage/base/status.h"
#include "storage/drive/local_file.h"
#include "storage/s3/s3_request.h"
#include "storage/s3/s3_xml.h"

namespace embank {
namespace {

using IdentityJson = nlohmann::json;

constexpr char kGoogleTokenUrl[] = "https://oauth2.googleapis.com/token";
constexpr char kGoogleScope[] = "https://www.googleapis.com/auth/devstorage.read_write";

IdentityJson ParseIdentityJson(const std::string& text) {
  return IdentityJson::parse(text, nullptr, /*allow_exceptions=*/false);
}

// Empty if the object has no such string.
std::string TextAt(const IdentityJson& object, const char* name) {
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

absl::StatusOr<std::string> ReadIdentityFile(const S3Settings& settings) {
  const auto unreadable = [&](const absl::Status& error) {
    return absl::FailedPreconditionError(
        absl::StrCat(error.message(), "; check ", settings.names.credentials));
  };
  const auto file = OpenLocalFile(settings.identity_file);
  if (!file.ok()) return unreadable(file.status());
  std::string text(std::min((*file)->size(), kMiB), '\0');
  if (const absl::Status read = (*file)->Read(0, text); !read.ok()) return unreadable(read);
  return std::string(absl::StripAsciiWhitespace(text));
}

// Returns the body of a successful answer. Of any other, only the error's code is repeated, since
// the rest may quote the request.
absl::StatusOr<std::string> AskIssuer(HttpRequest request, const S3Settings& settings,
                                      S3Http& http) {
  request.advice = "check the network and " + settings.names.credentials;
  ASSIGN_OR_RETURN(S3Reply reply, http.Exchange(request, settings.ca_bundle));
  if (reply.status == 200) return std::move(reply.body);
  const std::string code = XmlText(reply.body, "/ErrorResponse/Error/Code") +
                           TextAt(ParseIdentityJson(reply.body), "error");
  const bool may_pass = reply.status >= 500 || reply.status == 429 || code == "Throttling" ||
                        code == "IDPCommunicationError";
  return absl::Status(
      may_pass ? absl::StatusCode::kUnavailable : absl::StatusCode::kPermissionDenied,
      absl::StrCat(request.url, " gave no credentials (HTTP ", reply.status,
                   code.empty() ? "" : ", ", code, "): check ", settings.names.credentials));
}

absl::StatusOr<std::string> PostForm(const std::string& url,
                                     const std::map<std::string, std::string>& fields,
                                     const S3Settings& settings, S3Http& http) {
  const std::string form = QueryString(fields);
  return AskIssuer({.method = "POST",
                    .url = url,
                    .header_lines = {"content-type: application/x-www-form-urlencoded"},
                    .body = form},
                   settings, http);
}

S3Credentials AmazonCredentials(std::string id, std::string secret, std::string token,
                                const std::string& expiration) {
  S3Credentials credentials{std::move(id), std::move(secret), std::move(token)};
  if (!absl::ParseTime(absl::RFC3339_full, expiration, &credentials.expires, nullptr)) return {};
  return credentials;
}

S3Credentials GoogleCredentials(const std::string& answer) {
  const IdentityJson json = ParseIdentityJson(answer);
  const auto seconds = json.find("expires_in");
  if (seconds == json.end() || !seconds->is_number()) return {};
  return {.bearer_token = TextAt(json, "access_token"),
          .expires = Now() + absl::Seconds(seconds->get<double>())};
}

absl::StatusOr<S3Credentials> FromWebIdentity(const S3Settings& settings, S3Http& http) {
  ASSIGN_OR_RETURN(const std::string token, ReadIdentityFile(settings));
  ASSIGN_OR_RETURN(const std::string answer, PostForm(settings.identity_url,
                                                      {{"Action", "AssumeRoleWithWebIdentity"},
                                                       {"RoleArn", settings.role},
                                                       {"RoleSessionName", "embank"},
                                                       {"Version", "2011-06-15"},
                                                       {"WebIdentityToken", token}},
                                                      settings, http));
  const auto field = [&](const char* name) {
    return XmlText(answer, absl::StrCat("/*/*/Credentials/", name).c_str());
  };
  return AmazonCredentials(field("AccessKeyId"), field("SecretAccessKey"), field("SessionToken"),
                           field("Expiration"));
}

absl::StatusOr<S3Credentials> FromPodAgent(const S3Settings& settings, S3Http& http) {
  ASSIGN_OR_RETURN(const std::string token, ReadIdentityFile(settings));
  if (std::ranges::any_of(token, absl::ascii_iscntrl)) {
    return absl::FailedPreconditionError(
        absl::StrCat(settings.identity_file, " is no token: check ", settings.names.credentials));
  }
  ASSIGN_OR_RETURN(const std::string answer, AskIssuer({.method = "GET",
                                                        .url = settings.identity_url,
                                                        .header_lines = {"authorization: " + token},
                                                        .without_proxy = true},
                                                       settings, http));
  const IdentityJson json = ParseIdentityJson(answer);
  return AmazonCredentials(TextAt(json, "AccessKeyId"), TextAt(json, "SecretAccessKey"),
                           TextAt(json, "Token"), TextAt(json, "Expiration"));
}

absl::StatusOr<S3Credentials> FromGoogleMetadata(const S3Settings& settings, S3Http& http) {
  ASSIGN_OR_RETURN(const std::string answer, AskIssuer({.method = "GET",
                                                        .url = settings.identity_url,
                                                        .header_lines = {"Metadata-Flavor: Google"},
                                                        .without_proxy = true},
                                                       settings, http));
  return GoogleCredentials(answer);
}

// A JSON web token, signed with RS256. Empty if `pem` is no private key.
std::string SignedClaims(const IdentityJson& claims, const std::string& pem) {
  const std::string text = absl::StrCat(absl::WebSafeBase64Escape(R"({"alg":"RS256","typ":"JWT"})"),
                                        ".", absl::WebSafeBase64Escape(claims.dump()));
  const std::unique_ptr<BIO, decltype(&BIO_free)> source(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  char no_passphrase[] = "";
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(source.get(), nullptr, nullptr, no_passphrase), EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> signer(EVP_MD_CTX_new(),
                                                                       EVP_MD_CTX_free);
  if (key == nullptr) return "";
  size_t size = EVP_PKEY_size(key.get());
  std::string signature(size, '\0');
  if (EVP_DigestSignInit(signer.get(), nullptr, EVP_sha256(), nullptr, key.get()) != 1 ||
      EVP_DigestSign(signer.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     reinterpret_cast<const unsigned char*>(text.data()), text.size()) != 1) {
    return "";
  }
  return absl::StrCat(text, ".", absl::WebSafeBase64Escape(signature.substr(0, size)));
}

absl::StatusOr<S3Credentials> FromGoogleFile(const S3Settings& settings, S3Http& http) {
  ASSIGN_OR_RETURN(const std::string text, ReadIdentityFile(settings));
  const IdentityJson account = ParseIdentityJson(text);
  std::string url = TextAt(account, "token_uri");
  if (url.empty()) url = kGoogleTokenUrl;
  std::map<std::string, std::string> form;
  if (TextAt(account, "type") == "authorized_user") {
    form["grant_type"] = "refresh_token";
    for (const char* name : {"client_id", "client_secret", "refresh_token"}) {
      form[name] = TextAt(account, name);
    }
  } else {
    const int64_t now = absl::ToUnixSeconds(Now());
    form["grant_type"] = "urn:ietf:params:oauth:grant-type:jwt-bearer";
    form["assertion"] = SignedClaims({{"iss", TextAt(account, "client_email")},
                                      {"scope", kGoogleScope},
                                      {"aud", url},
                                      {"iat", now},
                                      {"exp", now + 3600}},
                                     TextAt(account, "private_key"));
    if (form["assertion"].empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          settings.identity_file, " is neither a service account's key nor a user's login: check ",
          settings.names.credentials));
    }
  }
  ASSIGN_OR_RETURN(const std::string answer, PostForm(url, form, settings, http));
  return GoogleCredentials(answer);
}

}  // namespace

absl::StatusOr<S3Credentials> FetchCredentials(const S3Settings& settings, S3Http& http) {
  using enum S3Settings::Source;
  if (settings.source == kKey) return settings.key;
  const auto fetch = settings.source == kWebIdentity      ? FromWebIdentity
                     : settings.source == kPodAgent       ? FromPodAgent
                     : settings.source == kGoogleMetadata ? FromGoogleMetadata
                                                          : FromGoogleFile;
  ASSIGN_OR_RETURN(S3Credentials found, fetch(settings, http));
  const std::string in_headers = found.access_key_id + found.session_token + found.bearer_token;
  if ((found.secret_access_key.empty() && found.bearer_token.empty()) ||
      std::ranges::any_of(in_headers, absl::ascii_iscntrl)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the answer to the request for credentials has none: check ", settings.names.credentials));
  }
  return found;
}

}  // namespace embank
