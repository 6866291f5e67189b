"""What the tests' Ray nodes start in place of a worker. It has `WarmNodes` fork the real one from
a process that has imported TensorFlow, and lives exactly as long as that does.
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as relay:
        relay.connect(os.environ["TFRL_TEST_RELAY"])
        relay.send(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]).encode())
        relay.recv(1)
