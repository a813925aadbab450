model:
  loss: cross
  batch_size: 32
  epochs: 12
  validation_split: 0.2
  save_path: digits.bin

optimizer:
  type: adam

schedule:
  type: cosine
  max_learning_rate: 0.005
  min_learning_rate: 0.0001
  decay_steps: 540

train_set:
  path: data/digits.csv

layers:
  - name: pixels
    type: input
    input_shape: [1, 8, 8]
    scale: 0.0625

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
