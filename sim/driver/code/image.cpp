#include "driver/code/image.hpp"

#include <elf.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "driver/code/binary.hpp"

namespace sim {
namespace {

constexpr int architecture = 90;

// PTX by the bytes of the binary that stands for it.
using Attachments = std::unordered_map<std::string, std::shared_ptr<const std::string>>;

// What nvcc's host code passes in the place of a fat binary.
struct FatWrapper {
  std::uint32_t magic;
  std::uint32_t version;
  const char* image;
};

bool is_binary(const char* image) { return is_elf(image) || is_fat(image); }

bool is_whole_binary(const char* image, std::size_t size) {
  return image && size >= sizeof(Elf64_Ehdr) && is_binary(image) && size_of(image) <= size;
}

// A cubin may have been assembled from PTX for an earlier one.
int architecture_of(const char* cubin, int otherwise) {
  const auto header = header_of<Elf64_Ehdr>(cubin);
  if (header.e_machine != EM_CUDA) return otherwise;
  return static_cast<int>((header.e_ident[EI_ABIVERSION] >= 8 ? header.e_flags >> 8 : header.e_flags) & 0xFF);
}

// The sizes of attached binaries, so that no other binary is copied and hashed.
struct Sizes : std::unordered_set<std::size_t> {};

std::shared_ptr<const std::string> attached_to(const char* image) {
  const auto& attachments = immortal<Attachments>();
  const std::size_t size = size_of(image);
  const auto found = immortal<Sizes>().contains(size) ? attachments.find({image, size}) : attachments.end();
  return found != attachments.end() ? found->second : nullptr;
}

// The PTX that was attached to a binary, or else the PTX that it holds.
std::shared_ptr<const std::string> ptx_of(const char* image) {
  if (auto attached = attached_to(image)) return attached;
  // Decompressing may load a library, and the dynamic loader's lock must not be taken under ours.
  const Unlocked unlocked;
  const std::string_view bytes(image, size_of(image));
  std::string held = is_fat(image) ? ptx_in_fatbin(bytes, architecture) : ptx_in_cubin(bytes);
  if (!held.empty()) return std::make_shared<const std::string>(std::move(held));
  fail(CUDA_ERROR_NO_BINARY_FOR_GPU,
       text("the simulator runs PTX, and this ", is_fat(image) ? "fat binary" : "cubin",
            " came with no PTX; load PTX instead, compile with -lineinfo, or compile the source in this "
            "process under 'tenure run --sim'"));
}

}  // namespace

std::shared_ptr<const ptx::Module> load_image(const void* bytes) {
  const char* image = &arg(static_cast<const char*>(bytes));
  if (std::strncmp(image, "\xb1\x43\x62\x46", 4) == 0) image = &arg(header_of<FatWrapper>(image).image);
  const auto attached = is_binary(image) ? ptx_of(image) : nullptr;
  const std::string_view source = attached ? std::string_view(*attached) : image;
  require(source.find(".version") != std::string_view::npos, "the image is neither PTX nor a cubin",
          CUDA_ERROR_INVALID_IMAGE);
  std::shared_ptr<const ptx::Module> module;
  try {
    const Unlocked unlocked;
    module = attached ? ptx::Module::load_linked(source) : ptx::Module::load(source);
  } catch (const ptx::LoadError& error) {
    const bool malformed = error.kind() == ptx::LoadError::Kind::malformed;
    fail(malformed ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_NOT_SUPPORTED, error.what());
  }
  const int target = is_elf(image) ? architecture_of(image, module->target()) : module->target();
  if (is_elf(image) ? target != architecture : target > architecture) {
    fail(attached ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_ERROR_INVALID_PTX,
         text("the code is for sm_", target, ", and the device is sm_", architecture));
  }
  return module;
}

std::string read_image(const char* path) {
  std::FILE* file = std::fopen(&arg(path), "rbe");
  if (!file) fail(CUDA_ERROR_FILE_NOT_FOUND, path);
  std::string image;
  std::array<char, 4096> piece{};
  while (!std::feof(file) && !std::ferror(file)) {
    image.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file));
  }
  std::fclose(file);
  require(!is_binary(image.c_str()) || is_whole_binary(image.c_str(), image.size()), "the file is truncated",
          CUDA_ERROR_INVALID_IMAGE);
  return image;
}

}  // namespace sim

using namespace sim;

// Needs no cuInit, since compiling doesn't.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimAttachPtx(const void* bytes, size_t size,
                                                                      const char* ptx) {
  if (is_forked_child()) return api([] {});
  const auto* image = static_cast<const char*>(bytes);
  if (!ptx || !is_whole_binary(image, size)) {
    return remember({CUDA_ERROR_INVALID_VALUE, "it takes a whole cubin and its PTX"}, __func__);
  }
  const std::lock_guard lock(driver_lock());
  immortal<Sizes>().insert(size_of(image));
  immortal<Attachments>()[{image, size_of(image)}] = std::make_shared<const std::string>(ptx);
  return CUDA_SUCCESS;
}

// Gives `receive` the PTX that would run for a binary. Needs no cuInit either.
extern "C" [[gnu::visibility("default")]] CUresult tenureSimFindPtx(const void* bytes, size_t size,
                                                                    void (*receive)(void*, const char*),
                                                                    void* receiver) {
  if (is_forked_child()) return api([] {});
  const auto* image = static_cast<const char*>(bytes);
  if (!receive || !is_whole_binary(image, size)) return CUDA_ERROR_INVALID_VALUE;
  try {
    const std::lock_guard lock(driver_lock());
    receive(receiver, ptx_of(image)->c_str());
    return CUDA_SUCCESS;
  } catch (const Error& error) {
    return error.code;
  }
}
