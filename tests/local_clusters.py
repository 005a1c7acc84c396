"""Ray clusters of several nodes on this machine. Each stops only the processes that it started."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from support import wait_until

RAY = str(Path(sys.executable).with_name("ray"))
SMALL_STORE = 100_000_000
FAKE_HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    process.wait()


class LocalCluster(ExitStack):
    def __init__(self, port=None):
        super().__init__()
        # Short, since it holds sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")  # no cloud metadata requests
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.env = os.environ | {
            "HOME": str(self.folder),
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # or the tests that run beside this one would starve the workers
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
        }

    def start_head(self, *options, dashboard=False, **env):
        self._start(["--head", f"--port={self.port}", f"--include-dashboard={dashboard}", *options], 0, env)

    def add_node(self, cpus, hide=()):
        """The node's processes find the folders in `hide` empty."""
        mounts = "".join(f"mount -t tmpfs none '{folder}' && " for folder in hide)
        prefix = ["unshare", "--mount", "sh", "-c", f'{mounts}exec "$@"', "sh"] if hide else []
        return self._start([f"--address={self.address}", "--dashboard-agent-listen-port=0"], cpus, {}, prefix)

    def start_autoscaler(self, workers):
        """Ray's own autoscaler, with the provider that starts nodes as local processes."""
        config = {
            "cluster_name": "test",
            "max_workers": workers,
            "idle_timeout_minutes": 0.15,
            "provider": {
                "type": "external",
                "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
                "head_node_id": FAKE_HEAD_ID,
                **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "launch_multiple"], True),
                "disable_launch_config_check": True,
            },
            "auth": {},
            "docker": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            "initialization_commands": [],
            **{f"{node}setup_commands": [] for node in ("", "head_", "worker_")},
            **{f"{node}_start_ray_commands": [] for node in ("head", "worker")},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": {
                    "resources": {"CPU": 1, "object_store_memory": SMALL_STORE},
                    "node_config": {},
                    "min_workers": 0,
                    "max_workers": workers,
                },
            },
        }
        (self.folder / "cluster.yaml").write_text(json.dumps(config))
        self.start_head(
            f"--autoscaling-config={self.folder / 'cluster.yaml'}",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_CLOUD_INSTANCE_ID=FAKE_HEAD_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=FAKE_HEAD_ID,
        )

    def python(self, program):
        """Runs a program as a driver, and returns the last line that it prints."""
        program = f"import ray; ray.init('{self.address}', logging_level='ERROR', log_to_driver=False)\n{program}"
        output = subprocess.check_output([sys.executable, "-c", program], env=self.env, text=True, timeout=240)
        return output.splitlines()[-1]

    def _start(self, options, cpus, env, prefix=()):
        command = [*prefix, RAY, "start", "--block", f"--num-cpus={cpus}", f"--object-store-memory={SMALL_STORE}"]
        log = self.folder / f"{secrets.token_hex(4)}.log"
        with log.open("w") as file:
            node = subprocess.Popen([*command, *options], env=self.env | env, stdout=file, stderr=subprocess.STDOUT)
        self.callback(kill_tree, node)
        wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node
