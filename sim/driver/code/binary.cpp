#include "driver/code/binary.hpp"

#include <elf.h>

#include <algorithm>
#include <optional>

#include "driver/code/decompress.hpp"

namespace sim {
namespace {

struct FatHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t size;
};

// Precedes each piece of code in a fat binary.
struct FatEntry {
  static constexpr std::uint16_t ptx = 1;
  static constexpr std::uint64_t lz4 = 0x2000;
  static constexpr std::uint64_t zstd = 0x8000;

  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t padded_size;
  std::uint32_t compressed_size;
  std::uint32_t options_offset;
  std::uint32_t code_version;
  std::uint32_t architecture;
  std::uint32_t name_offset;
  std::uint32_t name_size;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t original_size;
};

std::string_view part_of(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  require(offset <= bytes.size() && size <= bytes.size() - offset, "the binary is damaged",
          CUDA_ERROR_INVALID_IMAGE);
  return bytes.substr(offset, size);
}

template <class Header>
Header read_at(std::string_view bytes, std::uint64_t offset) {
  return header_of<Header>(&part_of(bytes, offset, sizeof(Header)).front());
}

std::string unpack(const FatEntry& entry, std::string_view content) {
  if (!(entry.flags & (FatEntry::lz4 | FatEntry::zstd))) return std::string(content);
  return decompress(entry.flags & FatEntry::zstd ? Compression::zstd : Compression::lz4,
                    part_of(content, 0, entry.compressed_size), entry.original_size);
}

}  // namespace

bool is_elf(const char* image) { return std::strncmp(image, ELFMAG, SELFMAG) == 0; }
bool is_fat(const char* image) { return std::strncmp(image, "\x50\xed\x55\xba", 4) == 0; }

std::size_t size_of(const char* image) {
  if (is_fat(image)) {
    const auto header = header_of<FatHeader>(image);
    return header.header_size + header.size;
  }
  const auto header = header_of<Elf64_Ehdr>(image);
  return std::max<std::size_t>({sizeof(header), header.e_shoff + header.e_shnum * header.e_shentsize,
                                header.e_phoff + header.e_phnum * header.e_phentsize});
}

std::string ptx_in_fatbin(std::string_view fatbin, int architecture) {
  std::optional<FatEntry> best;
  std::string_view best_content;
  std::uint32_t too_new = 0;
  for (std::size_t offset = read_at<FatHeader>(fatbin, 0).header_size; offset < fatbin.size();) {
    const auto entry = read_at<FatEntry>(fatbin, offset);
    require(entry.header_size >= sizeof(entry), "the binary is damaged", CUDA_ERROR_INVALID_IMAGE);
    const std::string_view content = part_of(fatbin, offset + entry.header_size, entry.padded_size);
    offset += entry.header_size + entry.padded_size;
    if (entry.kind != FatEntry::ptx) continue;
    if (entry.architecture > static_cast<std::uint32_t>(architecture)) {
      too_new = entry.architecture;
    } else if (!best || entry.architecture > best->architecture) {
      best = entry;
      best_content = content;
    }
  }
  if (!best && too_new != 0) {
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU, text("the simulator runs PTX, and this fat binary's is for compute_",
                                            too_new, "; compile it for compute_", architecture, " too"));
  }
  std::string ptx = best ? unpack(*best, best_content) : "";
  ptx.resize(std::strlen(ptx.c_str()));
  return ptx;
}

std::string ptx_in_cubin(std::string_view cubin) {
  const auto header = read_at<Elf64_Ehdr>(cubin, 0);
  if (header.e_machine != EM_CUDA || header.e_shstrndx >= header.e_shnum) return {};
  const auto section = [&](std::size_t index) {
    return read_at<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
  };
  const auto content = [&](const Elf64_Shdr& of) { return part_of(cubin, of.sh_offset, of.sh_size); };
  const std::string_view names = content(section(header.e_shstrndx));
  std::string ptx;
  // A linked cubin has a section for each of its inputs.
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr candidate = section(index);
    if (candidate.sh_name < names.size() && names.substr(candidate.sh_name).starts_with(".nv_debug_ptx_txt"))
      ptx += content(candidate);
  }
  std::ranges::replace(ptx, '\0', '\n');
  return ptx;
}

}  // namespace sim
