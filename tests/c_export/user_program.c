// Takes a step on the first 3 of 9 samples from standard input, and writes the loss and the outputs for all 9.
#include <stdio.h>

#include "model.h"

// Names that the library also uses inside.
int arena, multiply, parallel_for, run_matmul, model_weights, steps_done;

int main(void) {
    static float x[9][NNTRAINER_INPUT0_FLOATS], label[9][NNTRAINER_LABEL0_FLOATS], y[9][NNTRAINER_OUTPUT0_FLOATS];
    if (fread(x, sizeof x, 1, stdin) + fread(label, sizeof label, 1, stdin) != 2) return 1;
    const float *inputs[] = {x[0]}, *labels[] = {label[0]};
    float loss, *outputs[] = {y[0]};
    nntrainer_initialize(NNTRAINER_SEED);
    if (nntrainer_train_step(inputs, labels, NNTRAINER_BATCH_SIZE + 1, &loss)) return 2;
    fputs(nntrainer_error(), stderr);
    if (!nntrainer_train_step(inputs, labels, 3, &loss) || !nntrainer_predict(inputs, outputs, 9)) return 3;
    fwrite(&loss, sizeof loss, 1, stdout), fwrite(y, sizeof y, 1, stdout);
    return 0;
}
