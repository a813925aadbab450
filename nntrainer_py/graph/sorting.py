"""nntrainer's topological order, which is also the order of weights, inputs and labels in its files."""

from nntrainer_py.graph.node import Node


def sort_nodes(nodes: list[Node]) -> list[Node]:
    """The reverse of the order in which a depth-first search finishes them. Later branches come first."""
    consumers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for edge in node.inputs:
            consumers[edge.node].append(node)

    finished: dict[Node, None] = {}
    for start in nodes:
        if start in finished:
            continue
        path = {start: iter(consumers[start])}  # in place of recursion, which deep models would overflow
        while path:
            node = next(reversed(path))
            following = next(path[node], None)
            if following is None:
                finished[path.popitem()[0]] = None
            elif following in path:
                cycle = list(dict.fromkeys(each.origin for each in list(path)[list(path).index(following) :]))
                route = " -> ".join([*cycle[:20], cycle[0]])
                raise following.layer.error(f"these layers form a cycle: {route}", "input_layers")
            elif following not in finished:
                path[following] = iter(consumers[following])
    return list(reversed(finished))
