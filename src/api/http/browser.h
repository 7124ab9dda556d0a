/* Recognises a request that a page may have sent by DNS rebinding: a site points its own name at
 * this machine, and the browser then takes the server for a part of that site. */
#ifndef THAL_API_HTTP_BROWSER_H
#define THAL_API_HTTP_BROWSER_H

#include "api/http/server.h"
#include "net/http1/parser.h"

/* Whether a request without an Origin comes from a browser. No page can make this false. */
bool thal_http_is_from_browser(const thal_http1_head *head);

/* The Host without its port and closing dot. */
thal_view thal_http_host_name(thal_view host);

/* Whether a Host is a name that the server does not know, and that anyone may thus have pointed at
 * it. */
bool thal_http_may_be_rebound(thal_view host, const thal_http_options *options);

#endif
