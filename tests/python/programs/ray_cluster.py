"""Two Ray nodes of one CPU each on loopback, until stdin ends.

It prints the address, and the process id of the second node.
"""

import sys

from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    nodes = [cluster.add_node(**options) for _ in range(2)]
    print(cluster.address, nodes[1].all_processes["raylet"][0].process.pid, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
