/* Sends the log of base/log.h through log files, so that no thread of a server waits for it. So
 * goes what frameworks and plug-ins print to C's stdout and stderr. */
#ifndef THAL_OBSERVE_SERVER_LOG_H
#define THAL_OBSERVE_SERVER_LOG_H

#include "base/log.h"

/* Call once, before any other thread exists. From then on, exit() and a crash first write out what
 * is queued. */
THAL_MUST_USE thal_status thal_server_log_start(const thal_log_options *options);

/* For the last words before an exit: as thal_log_files_finish. */
void thal_server_log_finish(uint64_t deadline_ns);

/* Gives them a second, and runs no exit handler, since other threads may still be at work. */
_Noreturn void thal_server_log_exit(int status);

#endif
