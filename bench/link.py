"""Two hosts on this machine: network namespaces that one link joins, and that reach nothing else.

It needs root and iproute2.
"""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

HOSTS = ("192.0.2.1", "192.0.2.2")  # Reserved for documentation.
NAMESPACES = tuple(f"partita-{os.getpid()}-{side}" for side in (0, 1))
# After its ranks have ended, mpirun waits for a lost machine until TCP gives up. That takes 15
# minutes by default, and 25 seconds with this setting, which is the namespace's own.
IMPATIENT_TCP = "echo 6 > /proc/sys/net/ipv4/tcp_retries2"
# Stands in for ssh. Open MPI takes hosts of one name to be one machine.
REMOTE_SHELL = f"""#!/bin/sh
shift
exec ip netns exec {NAMESPACES[1]} unshare --uts sh -c "hostname second; $*"
"""


def ip(arguments: str) -> str:
    return subprocess.check_output(["ip", *arguments.split()], text=True)


@contextmanager
def namespace(name: str) -> Iterator[None]:
    ip(f"netns add {name}")
    try:
        ip(f"-n {name} link set lo up")
        subprocess.run(["ip", "netns", "exec", name, "sh", "-c", IMPATIENT_TCP], check=True)
        yield
    finally:
        for process in ip(f"netns pids {name}").split():
            with suppress(ProcessLookupError):
                os.kill(int(process), signal.SIGKILL)
        ip(f"netns delete {name}")


@dataclass(frozen=True)
class Link:
    remote_shell: Path

    def mpirun(self, ranks: int) -> list[str]:
        """Starts the first rank on one host, and the rest on the other."""
        flags = (
            "--mca btl self,sm,tcp --mca btl_tcp_if_include wire --prtemca oob_tcp_if_include wire "
            f"--host {HOSTS[0]}:1,{HOSTS[1]}:{ranks - 1} -n {ranks} --bind-to none"
        )
        agent = ["--prtemca", "plm_ssh_agent", str(self.remote_shell)]
        inside = ["ip", "netns", "exec", NAMESPACES[0]]
        return [*inside, "mpirun", *agent, *flags.split()]

    def limit(self, megabits: float) -> None:
        """In each direction."""
        for name in NAMESPACES:
            bucket = f"tbf rate {megabits}mbit burst 16kb latency 1s"
            ip(f"netns exec {name} tc qdisc replace dev wire root {bucket}")

    def set_up(self, is_up: bool) -> None:
        ip(f"-n {NAMESPACES[1]} link set wire {'up' if is_up else 'down'}")


@contextmanager
def linked_hosts(folder: Path) -> Iterator[Link]:
    with namespace(NAMESPACES[0]), namespace(NAMESPACES[1]):
        ip(f"-n {NAMESPACES[0]} link add wire type veth peer name wire netns {NAMESPACES[1]}")
        for name, host in zip(NAMESPACES, HOSTS, strict=True):
            ip(f"-n {name} address add {host}/24 dev wire")
            ip(f"-n {name} link set wire up")
        shell = folder / "remote-shell"
        shell.write_text(REMOTE_SHELL)
        shell.chmod(0o700)
        yield Link(shell)
