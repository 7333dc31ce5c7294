"""The intersection of two files of ids, one to a line. Install: pip install openmined-psi"""

import argparse
import json
import time
from pathlib import Path

import private_set_intersection.python as psi


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client", type=Path)
    parser.add_argument("server", type=Path)
    args = parser.parse_args()
    client_ids, server_ids = args.client.read_text().split(), args.server.read_text().split()

    started = time.perf_counter()
    client, server = psi.client.CreateWithNewKey(True), psi.server.CreateWithNewKey(True)
    # The server's points go uncompressed, which is exact and spares it building a filter.
    setup = server.CreateSetupMessage(2.0**-40, len(client_ids), server_ids, psi.DataStructure.RAW)
    request = client.CreateRequest(client_ids)
    response = server.ProcessRequest(request)
    places = client.GetIntersection(setup, response)
    seconds = time.perf_counter() - started

    sent = sum(message.ByteSize() for message in (setup, request, response))
    print(json.dumps({"seconds": seconds, "bytes": sent, "places": places}))


if __name__ == "__main__":
    main()
