/* The client's side of TLS, towards one server. Once a session has shaken hands, the calls of
 * session.h move its bytes. It reads ahead, so its owner must receive until EAGAIN, starting
 * when the handshake ends. The process must ignore SIGPIPE. */
#ifndef THAL_NET_TLS_CLIENT_H
#define THAL_NET_TLS_CLIENT_H

#include "net/tls/client_options.h"
#include "net/tls/session.h"

typedef struct thal_tls_client thal_tls_client;

/* Blocks to read the files. `host` is a name or an IP address, and `protocol` a name in ALPN. The
 * result may be used from any thread, and is NULL on failure. */
THAL_MUST_USE thal_status thal_tls_client_create(const thal_tls_client_options *options,
                                                 const char *host, const char *protocol,
                                                 thal_tls_client **out_client);

/* After its sessions have ended. Accepts NULL. */
void thal_tls_client_destroy(thal_tls_client *client);

/* Takes the handshake on a connected descriptor as far as it can go now. The session starts zeroed,
 * and must be ended whatever happens. A failure names cause and fix. */
THAL_MUST_USE thal_status thal_tls_client_shake_hands(const thal_tls_client *client,
                                                      thal_tls_session *session, int descriptor,
                                                      bool *out_done);

/* In TLS 1.3 a server judges the client's certificate after the client's handshake is done. Call
 * this right after a session has broken or ended without bringing a byte. THAL_OK means that
 * nothing points to TLS. */
THAL_MUST_USE thal_status thal_tls_client_explain_silence(const thal_tls_client *client,
                                                          thal_tls_session *session);

#endif
