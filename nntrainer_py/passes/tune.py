from nntrainer_py.program.program import Program, Target


def tune(program: Program, target: Target) -> Program:
    return program
