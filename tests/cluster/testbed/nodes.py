"""Ray nodes that each have their own address, processes and disk."""

import contextlib
import secrets

import requests

from cluster.testbed.processes import Daemon, ExitedError, free_port, on_own_disk, require_namespaces

HEAD_IP = "127.0.0.2"  # Ray treats 127.0.0.1 specially


class RayCluster(contextlib.ExitStack):
    """A node sees a folder of its own as /tmp, which holds its home, Ray's files and the model cache.

    `folder` and the submitter's files must therefore be under /tmp or /dev/shm. The installed software is all
    that the nodes have in common, as it would be with one image.
    """

    def __init__(self, folder):
        super().__init__()
        require_namespaces()
        self.folder = folder
        self.token = secrets.token_hex(32)
        self.gcs_port, self.dashboard_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.dashboard_port}"
        self.nodes = {}
        self.ips = {}

    @property
    def environment(self):
        """All that a laptop needs in order to submit."""
        return {"RAY_ADDRESS": self.url, "RAY_AUTH_TOKEN": self.token}

    def disk(self, name):
        return self.folder / name

    def get(self, path):
        response = requests.get(self.url + path, headers={"Authorization": f"Bearer {self.token}"}, timeout=60)
        response.raise_for_status()
        return response.json()

    def start_head(self, environment, *options):
        ports = [f"--port={self.gcs_port}", f"--dashboard-port={self.dashboard_port}"]
        options = ["--head", "--num-cpus=0", "--include-dashboard=true", *ports, *options]
        self._start("head", HEAD_IP, environment, options)

    def start_worker(self, name, environment, *options):
        ip = f"127.0.0.{len(self.ips) + 2}"
        self._start(name, ip, environment, [f"--address={HEAD_IP}:{self.gcs_port}", *options])

    def _start(self, name, ip, environment, options, tries=3):
        disk = self.disk(name)
        command = [
            *["ray", "start", "--block", f"--node-ip-address={ip}", "--object-store-memory=200000000"],
            *[f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"],
            *options,
        ]
        environment = environment | {"HOME": "/tmp/home", "RAY_AUTH_TOKEN": self.token}
        node = Daemon(on_own_disk(disk, command), self.folder / f"{name}.log", env=environment)
        self.enter_context(node)
        try:
            node.wait_for_output("Ray runtime started")
        except ExitedError:
            # A raylet gives its agent about 15 s to start, which a busy machine can miss.
            if tries == 1:
                raise
            self._start(name, ip, environment, options, tries - 1)
        else:
            self.nodes[name], self.ips[name] = node, ip
