# The network of digits.ini in YAML. Both train to the same weights.
#
#     nntrainer-py train configs/digits.yaml

model:
  loss: cross
  batch_size: 32
  epochs: 16
  validation_split: 0.2
  save_path: digits.bin

optimizer:
  type: adam

schedule:
  type: cosine
  max_learning_rate: 0.005
  min_learning_rate: 0.0001
  decay_steps: 720  # 16 epochs of 45 steps

train_set:
  path: data/digits.csv

layers:
  - name: pixels
    type: input
    input_shape: [1, 8, 8]
    scale: 0.0625  # the values run from 0 to 16

  # In training, moves some of the images by a pixel.
  - name: shift
    type: preprocess_translate
    random_translate: 0.08

  - name: conv1
    type: conv2d
    filters: 16
    kernel_size: [3, 3]
    padding: same
    disable_bias: true

  - name: norm1
    type: batch_normalization
    momentum: 0.9
    activation: relu

  - name: conv2
    type: conv2d
    filters: 32
    kernel_size: [3, 3]
    padding: same
    disable_bias: true

  - name: norm2
    type: batch_normalization
    momentum: 0.9
    activation: relu

  - name: pool
    type: pooling2d
    pooling: max
    pool_size: [2, 2]
    stride: [2, 2]

  - name: conv3
    type: conv2d
    filters: 64
    kernel_size: [3, 3]
    padding: same
    disable_bias: true

  - name: norm3
    type: batch_normalization
    momentum: 0.9
    activation: relu
    flatten: true

  - name: dropout
    type: dropout
    dropout_rate: 0.3

  - name: scores
    type: fully_connected
    unit: 10
    activation: softmax
