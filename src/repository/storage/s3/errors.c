#include "repository/storage/s3/s3.h"

#include "base/checked.h"

static const struct {
    const char *name;
    thal_code code;
    const char *advice;
} known[] = {
    {"NoSuchBucket", THAL_NOT_FOUND, "there is no such bucket; check its name and the endpoint"},
    {"AccessDenied", THAL_UNAVAILABLE,
     "access is denied; allow s3:ListBucket on the bucket and s3:GetObject on its objects"},
    {"InvalidAccessKeyId", THAL_UNAVAILABLE,
     "the store does not know the access key ID; check it, and that temporary keys have their "
     "session token"},
    {"SignatureDoesNotMatch", THAL_UNAVAILABLE,
     "the signature is refused; check the secret access key, and that no proxy changes the "
     "request"},
    {"ExpiredToken", THAL_UNAVAILABLE, "the session token has expired; renew the credentials"},
    {"InvalidToken", THAL_UNAVAILABLE, "the session token is refused; renew the credentials"},
    {"RequestTimeTooSkewed", THAL_UNAVAILABLE,
     "this machine's clock is too far from the store's; set it right, as with NTP"},
    {"AuthorizationHeaderMalformed", THAL_INVALID_ARG,
     "the region may be wrong; set AWS_DEFAULT_REGION to the bucket's"},
    {"InvalidObjectState", THAL_UNAVAILABLE, "the object is archived; restore it"},
};

static const char *general_advice(long http_status)
{
    if (http_status >= 300 && http_status < 400)
        return "the bucket is elsewhere; set AWS_DEFAULT_REGION to its region, or name its own "
               "endpoint";
    if (http_status == 401 || http_status == 403)
        return "access is denied; check the credentials and what they allow";
    if (http_status == 429 || http_status >= 500)
        return "the store is failing or busy; try again later, or raise AWS_MAX_ATTEMPTS";
    return "the request is refused; check that the endpoint is the store's S3 port, and whether it "
           "needs https://";
}

/* Only the body's error code is quoted: the rest may echo the request, token and all. */
thal_status thal_s3_explain_refusal(thal_s3_session *session, long http_status, const char *body)
{
    const char *name =
        thal_s3_xml_text(&session->arena, (thal_s3_xml){body, body + strlen(body)}, "Code");
    if (!name)
        name = "";
    if (http_status == 412 || strcmp(name, "NoSuchKey") == 0)
        return thal_s3_fail_changed();
    thal_code code = THAL_UNAVAILABLE;
    const char *advice = general_advice(http_status);
    for (size_t i = 0; i < THAL_COUNT(known); i++) {
        if (strcmp(name, known[i].name) == 0) {
            code = known[i].code;
            advice = known[i].advice;
        }
    }
    const thal_s3_credentials *credentials = &session->credentials;
    if (!credentials->key_id && (http_status == 401 || http_status == 403))
        advice = "access is denied, and no credentials were found; set AWS_ACCESS_KEY_ID and "
                 "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. A machine's or pod's role is not used";
    return thal_fail(code, "%s (HTTP %ld%s%.64s, region %s, %s%s)", advice, http_status,
                     name[0] ? " " : "", name, session->region.name,
                     credentials->key_id ? "keys from " : "anonymous",
                     credentials->key_id ? credentials->source : "");
}

thal_status thal_s3_explain_transport(const thal_s3_session *session, CURLcode code,
                                      const char *detail)
{
    const char *advice = "check the endpoint, whether it needs https://, and the network";
    if (thal_curl_is_distrust(code))
        advice = "set AWS_CA_BUNDLE to the store's CA certificate";
    else if (code == CURLE_OPERATION_TIMEDOUT)
        advice = "check the network, or raise THALASSA_S3_TIMEOUT_SECS";
    const char *endpoint = session->address->endpoint;
    return thal_fail(THAL_UNAVAILABLE, "no whole answer came from %s (%s); %s",
                     endpoint ? endpoint : "Amazon S3",
                     detail[0] ? detail : session->curl->easy_strerror(code), advice);
}

thal_status thal_s3_fail_changed(void)
{
    return thal_fail(THAL_UNAVAILABLE, "the model changed in the store while it was downloaded; "
                                       "load it again when the upload has ended");
}

thal_status thal_s3_fail_disk(int error)
{
    return thal_fail_errno(
        error,
        "cannot write to the disk; set TRITON_AWS_MOUNT_DIRECTORY to a folder with more room");
}
