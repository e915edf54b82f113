-- How kernels number the activations, as the ops' schemas and pieces/pointwise/activations.cu.in do.
return { none = 0, gelu = 1, gelu_tanh = 2, silu = 3 }
