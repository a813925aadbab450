"""One device: `client.py ADDRESS NUMBER SEED`. run.py starts it."""

import sys

import digits
from flwr.client import start_client

from nntrainer_py.federated import Client


def main(address: str, number: str, seed: str) -> None:
    client = Client(digits.load_model(int(seed)), digits.share_of(int(number)))
    start_client(server_address=address, client=client.to_client(), insecure=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
