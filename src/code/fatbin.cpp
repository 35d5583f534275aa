#include "code/fatbin.hpp"

#include <cstdint>

#include "platform/shared_library.hpp"

namespace tenure::detail {
namespace {

struct Header {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t size;
};

struct EntryHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t padded_size;
  std::uint32_t compressed_size;
  std::uint32_t unused[5];
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t uncompressed_size;
};

constexpr std::uint32_t kMagic = 0xBA55ED50;
constexpr std::uint16_t kPtx = 1;
constexpr std::uint64_t kLz4 = 0x2000;
constexpr std::uint64_t kZstd = 0x8000;
// A damaged header must not make us allocate without limit.
constexpr std::uint64_t kMaxPtxSize = std::uint64_t{1} << 30;

template <class T>
T read(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
  return value;
}

// Linux distributions install both libraries for their package managers, but not the headers.
template <class Function>
Function* load(const char* library, const char* name) {
  const SharedLibrary loaded = SharedLibrary::load(library);
  return loaded ? reinterpret_cast<Function*>(loaded.symbol(name)) : nullptr;
}

bool decompress(std::uint64_t flags, std::string_view from, std::string& to) {
  if ((flags & kZstd) != 0) {
    static auto* const zstd =
        load<std::size_t(void*, std::size_t, const void*, std::size_t)>("libzstd.so.1", "ZSTD_decompress");
    return zstd != nullptr && zstd(to.data(), to.size(), from.data(), from.size()) == to.size();
  }
  static auto* const lz4 = load<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
  const auto size = static_cast<int>(to.size());
  return lz4 != nullptr && lz4(from.data(), to.data(), static_cast<int>(from.size()), size) == size;
}

std::string text_of(const EntryHeader& entry, std::string_view payload) {
  if ((entry.flags & (kLz4 | kZstd)) == 0) return std::string(payload);
  if (entry.uncompressed_size > kMaxPtxSize || entry.compressed_size > kMaxPtxSize) return {};
  std::string text(entry.uncompressed_size, '\0');
  return decompress(entry.flags, payload.substr(0, entry.compressed_size), text) ? text : "";
}

}  // namespace

std::string ptx_in_fatbin(std::string_view code) {
  const auto header = read<Header>(code);
  if (header.magic != kMagic || header.header_size > code.size()) return {};
  std::string ptx;
  for (std::string_view rest = code.substr(header.header_size, header.size); !rest.empty();) {
    const auto entry = read<EntryHeader>(rest);
    if (entry.header_size < sizeof(entry) || entry.header_size > rest.size()) break;
    const std::string_view payload = rest.substr(entry.header_size, entry.padded_size);
    if (entry.kind == kPtx) {
      const std::string text = text_of(entry, payload);
      ptx.append(text, 0, text.find('\0')).push_back('\n');
    }
    rest.remove_prefix(entry.header_size + payload.size());
  }
  return ptx;
}

}  // namespace tenure::detail
