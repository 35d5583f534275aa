// One step of a small decoder-only transformer, in single precision. Integers are 64 bits wide because every
// contender passes a Python integer that way.
//
// `state` holds the last token and a count of steps. A step's position is that count plus `offset`: an eager
// step passes its position as the offset, and a graph, whose arguments are fixed, advances the count.

struct State {
  int token;
  int steps;
};

__device__ float warp_sum(float value) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

// One block, with a thread for each element.
extern "C" __global__ void embed(float* out, const float* table, const State* state) {
  out[threadIdx.x] = table[state->token * blockDim.x + threadIdx.x];
}

// One block, with a thread for each element. Every warp computes the whole sum of squares.
extern "C" __global__ void normalize(float* out, const float* x, const float* gain) {
  float squares = 0;
  for (int i = threadIdx.x % 32; i < blockDim.x; i += 32) squares += x[i] * x[i];
  out[threadIdx.x] = gain[threadIdx.x] * x[threadIdx.x] * rsqrtf(warp_sum(squares) / blockDim.x + 1e-5f);
}

// A warp for each row of the matrix.
extern "C" __global__ void multiply(float* out, const float* matrix, const float* x, long long columns) {
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  float sum = 0;
  for (int i = lane; i < columns; i += 32) sum += matrix[row * columns + i] * x[i];
  sum = warp_sum(sum);
  if (lane == 0) out[row] = sum;
}

// A block for each head, with a thread for each of its elements. Turns the query and the key by the rotary
// embedding, and appends the key and the value to their caches.
extern "C" __global__ void rotate(float* query, float* keys, float* values, const float* qkv,
                                  const State* state, long long offset) {
  const int width = gridDim.x * blockDim.x, i = blockIdx.x * blockDim.x + threadIdx.x;
  const int position = state->steps + offset;
  const float angle = position * exp2f(-10.f * (threadIdx.x & ~1) / blockDim.x);
  const float cosine = cosf(angle), sine = i % 2 ? sinf(angle) : -sinf(angle);
  query[i] = cosine * qkv[i] + sine * qkv[i ^ 1];
  keys[position * width + i] = cosine * qkv[width + i] + sine * qkv[width + (i ^ 1)];
  values[position * width + i] = qkv[2 * width + i];
}

// A warp for each position (blockIdx.x) and head (blockIdx.y). A graph's grid covers the whole context.
extern "C" __global__ void score(float* scores, const float* query, const float* keys, long long head_size,
                                 const State* state, long long offset) {
  if (blockIdx.x > state->steps + offset) return;
  const int width = gridDim.y * head_size, start = blockIdx.y * head_size;
  float sum = 0;
  for (int i = start + threadIdx.x; i < start + head_size; i += 32)
    sum += query[i] * keys[blockIdx.x * width + i];
  sum = warp_sum(sum);
  if (threadIdx.x == 0) scores[blockIdx.x * gridDim.y + blockIdx.y] = sum * rsqrtf(head_size);
}

// A block for each head, with a thread for each of its elements. Weighs the values by the scores' softmax.
extern "C" __global__ void attend(float* out, const float* scores, const float* values, const State* state,
                                  long long offset) {
  const int width = gridDim.x * blockDim.x, i = blockIdx.x * blockDim.x + threadIdx.x;
  const int length = state->steps + offset + 1;
  float highest = scores[blockIdx.x], total = 0, sum = 0;
  for (int past = 1; past < length; ++past) highest = fmaxf(highest, scores[past * gridDim.x + blockIdx.x]);
  for (int past = 0; past < length; ++past) {
    const float weight = expf(scores[past * gridDim.x + blockIdx.x] - highest);
    total += weight;
    sum += weight * values[past * width + i];
  }
  out[i] = sum / total;
}

extern "C" __global__ void add(float* out, const float* x, const float* y) {
  out[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x];
}

extern "C" __global__ void silu(float* out, const float* x) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = x[i] / (1 + expf(-x[i]));
}

// One warp. Chooses the token with the highest logit.
extern "C" __global__ void choose(State* state, const float* logits, long long vocabulary,
                                  long long advance) {
  int best = threadIdx.x;
  for (int token = best + 32; token < vocabulary; token += 32) {
    if (logits[token] > logits[best]) best = token;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) {
    const int other = __shfl_xor_sync(~0u, best, lanes);
    if (logits[other] > logits[best]) best = other;
  }
  if (threadIdx.x == 0) *state = {best, state->steps + static_cast<int>(advance)};
}
