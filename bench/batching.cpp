// The programs of batching.py in C++. They run on one of two streams, of which the second batches.
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "native.hpp"

namespace bench {
namespace {

using tenure::Buffer;
using tenure::Kernel;
using tenure::Stream;

tenure::ObjectCode compile(const char* source) {
  return tenure::Program(source, tenure::SourceType::cxx).compile(tenure::CodeType::cubin);
}

struct Programs {
  explicit Programs(const char* source) : code(compile(source)) {}

  tenure::Device device;
  tenure::ObjectCode code;
  std::array<Stream, 2> streams{device.create_stream(), device.create_stream({.batch = true})};
  Stream shared = device.create_stream();  // cuBLAS has its handle.
  Kernel spin = code.get_kernel("spin");
  Kernel start = code.get_kernel("start");
  Kernel apply = code.get_kernel("apply");
  Kernel move = code.get_kernel("move");
  Kernel turn = code.get_kernel("turn");
  std::array<Buffer, 5> solver;  // x, r, p, q and the sums.
};

// It is transformer/decoder.py's eager loop.
class Decoder {
 public:
  struct Shape {
    int layers, width, heads, hidden, vocabulary, tokens;
  };

  Decoder(const char* source, const Shape& shape, Stream stream)
      : shape_(shape), stream_(std::move(stream)), code_(compile(source)) {
    for (int index = 0; index < 2 * shape.layers; ++index)
      caches_.push_back(empty(shape.tokens * shape.width));
  }

  // The three tables come first, and then the six weights of each layer.
  void upload(std::span<const float> values) {
    weights_.emplace_back(empty(static_cast<int>(values.size()))).copy_from(values, stream_);
    stream_.sync();
  }

  void generate(int* tokens) {
    const auto* token = reinterpret_cast<const int*>(staging_.handle());
    state_.fill(0, stream_);
    for (int position = 0; position < shape_.tokens; ++position) {
      step(position);
      state_.copy_to(staging_, stream_);
      stream_.sync();
      tokens[position] = *token;
    }
  }

  void read_logits(float* logits) const {
    logits_.copy_to(std::span(logits, shape_.vocabulary), stream_);
    stream_.sync();
  }

 private:
  static constexpr int kWarp = 32;
  static constexpr int kRowsPerBlock = 4;

  Buffer empty(int floats) const { return device_.allocate(floats * sizeof(float), stream_); }

  // Launches a kernel whose first argument is a new temporary, and returns that.
  template <class... Args>
  Buffer compute(int floats, const Kernel& kernel, tenure::Dim3 grid, int block,
                 const Args&... arguments) const {
    Buffer out = empty(floats);
    tenure::launch(stream_, {.grid = grid, .block = block}, kernel, out, arguments...);
    return out;
  }

  Buffer multiply(const Buffer& matrix, const Buffer& x, int rows, int columns) const {
    return compute(rows, multiply_, rows / kRowsPerBlock, kWarp * kRowsPerBlock, matrix, x, columns);
  }

  void step(int position) const {
    const auto [layers, width, heads, hidden, vocabulary, tokens] = shape_;
    const int head = width / heads;
    Buffer x = compute(width, embed_, 1, width, weights_[0], state_);
    for (int layer = 0; layer < layers; ++layer) {
      const Buffer* weights = &weights_[3 + 6 * layer];
      const Buffer& keys = caches_[2 * layer];
      const Buffer& values = caches_[2 * layer + 1];
      const Buffer qkv =
          multiply(weights[1], compute(width, normalize_, 1, width, x, weights[0]), 3 * width, width);
      const Buffer query = compute(width, rotate_, heads, head, keys, values, qkv, state_, position);
      const Buffer scores = compute((position + 1) * heads, score_, {position + 1, heads}, kWarp, query, keys,
                                    head, state_, position);
      const Buffer mixed = compute(width, attend_, heads, head, scores, values, state_, position);
      x = compute(width, add_, 1, width, x, multiply(weights[2], mixed, width, width));
      const Buffer wide =
          multiply(weights[4], compute(width, normalize_, 1, width, x, weights[3]), hidden, width);
      const Buffer active = compute(hidden, silu_, hidden / kWarp, kWarp, wide);
      x = compute(width, add_, 1, width, x, multiply(weights[5], active, width, hidden));
    }
    tenure::launch(stream_, {.grid = vocabulary / kRowsPerBlock, .block = kWarp * kRowsPerBlock}, multiply_,
                   logits_, weights_[2], compute(width, normalize_, 1, width, x, weights_[1]), width);
    tenure::launch(stream_, {.grid = 1, .block = kWarp}, choose_, state_, logits_, vocabulary, 0);
  }

  Shape shape_;
  tenure::Device device_;
  Stream stream_;
  tenure::ObjectCode code_;
  Kernel embed_ = code_.get_kernel("embed");
  Kernel normalize_ = code_.get_kernel("normalize");
  Kernel multiply_ = code_.get_kernel("multiply");
  Kernel rotate_ = code_.get_kernel("rotate");
  Kernel score_ = code_.get_kernel("score");
  Kernel attend_ = code_.get_kernel("attend");
  Kernel add_ = code_.get_kernel("add");
  Kernel silu_ = code_.get_kernel("silu");
  Kernel choose_ = code_.get_kernel("choose");
  Buffer state_ = empty(2);
  Buffer logits_ = empty(shape_.vocabulary);
  Buffer staging_ = tenure::LegacyPinnedMemoryResource().allocate(state_.size());
  std::vector<Buffer> weights_;
  std::vector<Buffer> caches_;
};

constexpr int kUnknowns = 1024;
constexpr int kBlock = 256;

Programs* programs = nullptr;
Decoder* decoder = nullptr;

// Launches each group, and then runs `after`.
template <class After>
void launch_groups(const Stream& stream, const Launch* launches, std::span<const int> sizes, After after) {
  for (const int size : sizes) {
    launch_in_cpp(Launches(launches, size), stream);
    launches += size;
    after();
  }
}

}  // namespace

extern "C" {

Error batching_open(const char* source) {
  return error_of([&] { programs = new Programs(source); });
}

Error batching_get_shared_stream(CUstream* stream) {
  return error_of([&] { *stream = programs->shared.handle(); });
}

Error batching_launch(const Launch* launches, int count) {
  return error_of([&] {
    launch_in_cpp(Launches(launches, count), programs->streams[1]);
    programs->streams[1].flush();
  });
}

Error batching_sync() {
  return error_of([] { programs->streams[1].sync(); });
}

Error batching_synchronize_groups(int batch, const Launch* launches, const int* sizes, int count) {
  return error_of([&] {
    const Stream& stream = programs->streams[batch];
    launch_groups(stream, launches, std::span(sizes, count), [&] { stream.sync(); });
  });
}

Error batching_interleave_groups(int batch, const Launch* launches, const int* sizes, int count,
                                 void (*other)()) {
  return error_of([&] {
    const Stream& stream = programs->shared;
    std::optional<tenure::BatchScope> scope;
    if (batch != 0) scope.emplace(stream, tenure::BatchOptions{.will_flush = true});
    launch_groups(stream, launches, std::span(sizes, count), [&] {
      if (scope) stream.flush();
      other();
    });
    stream.sync();
  });
}

Error batching_spin(int batch, int count) {
  return error_of([&] {
    const Stream& stream = programs->streams[batch];
    for (int index = 0; index < count; ++index)
      tenure::launch(stream, {.grid = 1, .block = 1}, programs->spin, 50'000 + index);
    stream.sync();
  });
}

Error batching_open_solver(int iterations) {
  return error_of([&] {
    for (Buffer& buffer : programs->solver) {
      const int doubles = &buffer == &programs->solver.back() ? 2 * (iterations + 1) : kUnknowns;
      buffer = programs->device.allocate(doubles * sizeof(double), programs->streams[1]);
    }
  });
}

Error batching_solve(int iterations) {
  return error_of([&] {
    const Stream& stream = programs->streams[1];
    const auto& [x, r, p, q, sums] = programs->solver;
    const tenure::LaunchConfig config{.grid = kUnknowns / kBlock, .block = kBlock};
    sums.fill(0, stream);
    tenure::launch(stream, config, programs->start, sums, x, r, p);
    for (int step = 0; step < iterations; ++step) {
      tenure::launch(stream, config, programs->apply, sums, step, q, p);
      tenure::launch(stream, config, programs->move, sums, step, x, r, p, q);
      tenure::launch(stream, config, programs->turn, sums, step, p, r);
    }
    stream.flush();
  });
}

Error batching_read_solution(double* x) {
  return error_of([&] {
    programs->solver[0].copy_to(std::span(x, kUnknowns), programs->streams[1]);
    programs->streams[1].sync();
  });
}

Error batching_open_decoder(const char* source, const int* shape) {
  return error_of([&] {
    decoder = new Decoder(source, {shape[0], shape[1], shape[2], shape[3], shape[4], shape[5]},
                          programs->streams[1]);
  });
}

Error batching_upload(const float* values, int count) {
  return error_of([&] { decoder->upload(std::span(values, count)); });
}

Error batching_generate(int* tokens) {
  return error_of([&] { decoder->generate(tokens); });
}

Error batching_read_logits(float* logits) {
  return error_of([&] { decoder->read_logits(logits); });
}
}

}  // namespace bench
