"""One party to a service registry, on kazoo. It runs until its input ends.

    registry.py provide HOSTS SERVICE NAME
    registry.py consume HOSTS SERVICE
"""
import sys

from kazoo.client import KazooClient

role, hosts, service = sys.argv[1:4]
client = KazooClient(hosts, timeout=4)
client.start(30)

if role == "provide":
    print("Created", client.create(service + "/" + sys.argv[4], ephemeral=True), flush=True)
else:
    client.ChildrenWatch(service, lambda names: print("[" + ", ".join(sorted(names)) + "]", flush=True))

sys.stdin.read()
client.stop()
