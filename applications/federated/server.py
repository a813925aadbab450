"""The server: `server.py ADDRESS ROUNDS SEED [WEIGHTS]`. run.py starts it, and reads a line of JSON a round."""

import json
import sys

import digits
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, SimpleClientManager, start_server
from flwr.server.strategy import FedAvg

from nntrainer_py.federated import get_shared_weights, set_shared_weights

_PATIENCE_SECONDS = 120


def main(address: str, rounds: str, seed: str, save_path: str = "") -> None:
    model, test_set, clients = digits.load_model(int(seed)), digits.held_out(), SimpleClientManager()
    answers = 0

    def count_answers(results: list) -> dict:
        nonlocal answers
        answers = len(results)
        return {}

    def score(number: int, arrays: list, config: dict) -> tuple[float, dict]:
        """Flower calls this once it is listening, and after each round."""
        nonlocal answers
        set_shared_weights(model, arrays)
        scores = model.evaluate(test_set)
        print(json.dumps({"round": number, "clients": answers, "accuracy": scores["accuracy"]}), flush=True)
        answers = 0
        if number == 0 and not clients.wait_for(digits.CLIENTS, _PATIENCE_SECONDS):
            raise TimeoutError("not every client has connected")
        return scores["loss"], {"accuracy": scores["accuracy"]}

    # Each round takes every client that is there, and needs two.
    strategy = FedAvg(
        min_fit_clients=2,
        min_available_clients=2,
        fraction_evaluate=0,
        initial_parameters=ndarrays_to_parameters(get_shared_weights(model)),
        evaluate_fn=score,
        fit_metrics_aggregation_fn=count_answers,
    )
    config = ServerConfig(num_rounds=int(rounds), round_timeout=_PATIENCE_SECONDS)
    start_server(server_address=address, config=config, strategy=strategy, client_manager=clients)
    if save_path:
        model.save_weights(save_path, optimizer_state=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
