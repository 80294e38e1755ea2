"""nginx as a TLS server that checks the client's certificate, drops the body and answers 202."""

import getpass
import os
import shutil
from pathlib import Path

from .certificates import Authority, Pair
from .process import CACHE, Command, free_ports
from .servers import Peer


def nginx(folder: Path, own: Pair, clients: Authority) -> Peer:
    """One process that is its own worker, so that its CPU time is all there is."""
    (port,) = free_ports(1)
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    settings = folder / "nginx.conf"
    settings.write_text(f"""
        daemon off;
        master_process off;
        user {getpass.getuser()};
        pid {folder}/nginx.pid;
        error_log stderr notice;
        events {{}}
        http {{
            access_log off;
            {" ".join(f"{it}_temp_path {folder}/{it};" for it in temporary)}
            server {{
                listen 127.0.0.1:{port} ssl;
                ssl_protocols TLSv1.3;
                ssl_certificate {own.cert};
                ssl_certificate_key {own.key};
                ssl_client_certificate {clients.cert};
                ssl_verify_client on;
                ssl_verify_depth 2;
                # The suite that the gateway chooses, which is also the cheapest.
                ssl_prefer_server_ciphers on;
                ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
                return 202;
            }}
        }}
    """)
    installed = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    command: Command = [installed or CACHE / "nginx/usr/sbin/nginx", "-e", "stderr", "-c", settings]
    return Peer(command, f"https://127.0.0.1:{port}", r"nginx/(\S+)")
