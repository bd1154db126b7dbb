"""Runs one Ray node until SIGTERM. Arguments: its parameters as JSON, and a file to make once it is up.

`ray start --address` will not join a cluster that is bound to loopback, so this starts a node the way that Ray's own
multi-node test cluster does. It imports only Ray, since the node's Python need not have ablate.
"""

import json
import signal
import sys
from pathlib import Path

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address

if __name__ == "__main__":
    parameters = RayParams(**json.loads(sys.argv[1]))
    node = Node(parameters, head=parameters.gcs_address is None)
    write_ray_address(node.gcs_address, parameters.temp_dir)  # or a job would join any Ray that runs on this machine
    Path(sys.argv[2]).write_text(node.node_id)
    signal.pause()
