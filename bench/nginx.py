"""nginx with a constant reply: the yardstick for what HTTP alone costs."""

import grp
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from harness import DEPS
from harness.ports import HOST, free_ports
from harness.process import Process

from .measure import Settings

CONFIG = """
daemon off;
{user}
worker_processes 1;
error_log stderr notice;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen {address};
        default_type application/json;
        location / {{ return 200 '{reply}'; }}
    }}
}}
"""


class Nginx(NamedTuple):
    address: str
    pid: int


def _user_directive() -> str:
    """As root, nginx looks for a group called nobody, which not every distribution has."""
    if os.geteuid() != 0:
        return ""
    return f"user nobody {grp.getgrgid(pwd.getpwnam('nobody').pw_gid).gr_name};"


@contextmanager
def constant_reply(settings: Settings, reply: str) -> Iterator[Nginx]:
    """It runs on the server's core."""
    address = f"{HOST}:{free_ports(1)[0]}"
    config = settings.scratch / "nginx.conf"
    config.write_text(CONFIG.format(user=_user_directive(), address=address, reply=reply))
    flags = ["-e", "stderr", "-p", str(settings.scratch), "-c", str(config)]
    process = Process([*settings.pin, DEPS / "sbin/nginx", *flags])
    try:
        process.wait_for_log(r"start worker process \d+")
        yield Nginx(address, process.popen.pid)
    finally:
        process.kill()
