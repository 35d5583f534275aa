#include "code/image.hpp"

#include <elf.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/text.hpp"
#include "code/ptx_tokens.hpp"

namespace tenure::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kElfMagic = ELFMAG;
constexpr std::string_view kFatMagic = "\x50\xED\x55\xBA";
constexpr std::string_view kPtxMark = "\0tenure-ptx\0"sv;  // Then the PTX, and a NUL.

struct FatHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t size;
};

// Zero beyond the end of the code.
template <class Header>
Header header_of(std::string_view code) {
  Header header{};
  code.copy(reinterpret_cast<char*>(&header), sizeof(header));
  return header;
}

std::uint64_t end_of(std::uint64_t offset, std::uint64_t size) { return std::max(offset, offset + size); }

// The least size that a binary's header allows. The tables of an ELF file come last.
std::uint64_t extent_of(std::string_view binary) {
  if (binary.starts_with(kFatMagic)) {
    const auto header = header_of<FatHeader>(binary);
    return std::max<std::uint64_t>(sizeof(header), end_of(header.size, header.header_size));
  }
  const auto header = header_of<Elf64_Ehdr>(binary);
  return std::max<std::uint64_t>(
      {sizeof(header), end_of(header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize),
       end_of(header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize)});
}

// A character beyond 16 bits comes out as its two halves, which is good enough for a comment.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string text;
  const auto put = [&](unsigned byte) { text.push_back(static_cast<char>(byte)); };
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const unsigned unit = static_cast<unsigned char>(bytes[big_endian ? at : at + 1]) * 256U +
                          static_cast<unsigned char>(bytes[big_endian ? at + 1 : at]);
    if (unit >= 0x800) {
      put(0xE0 | unit >> 12);
      put(0x80 | (unit >> 6 & 0x3F));
    } else if (unit >= 0x80) {
      put(0xC0 | unit >> 6);
    }
    put(unit < 0x80 ? unit : 0x80 | (unit & 0x3F));
  }
  return text;
}

// The number that follows the first `separator`.
int number_after(std::string_view text, char separator) {
  const std::size_t at = text.find(separator);
  std::uint16_t number = 0;
  if (at != std::string_view::npos) std::from_chars(text.data() + at + 1, text.data() + text.size(), number);
  return number;
}

}  // namespace

const char* name_of(CodeType type) {
  constexpr std::array kNames{"ptx", "cubin", "ltoir", "fatbin", "object", "library"};
  return kNames.at(static_cast<std::size_t>(type));
}

std::string as_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    bytes = from_utf16(bytes, bytes[0] == '\xFE');
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  bytes.erase(bytes.find_last_not_of('\0') + 1);
  return bytes;
}

std::string as_ascii(std::string bytes) {
  bytes = as_text(std::move(bytes));
  std::ranges::replace_if(bytes, [](unsigned char byte) { return byte >= 0x80; }, '?');
  return bytes;
}

bool has_cr_line_ends(std::string_view text) {
  std::ptrdiff_t lone = 0;
  for (std::size_t at = 0; (at = text.find('\r', at)) != std::string_view::npos;) {
    // A CR that only more CRs part from an LF, or from the end, hides nothing.
    const std::size_t next = text.find_first_not_of('\r', at);
    if (next != std::string_view::npos && text[next] != '\n') lone += static_cast<std::ptrdiff_t>(next - at);
    at = next;
  }
  return lone > 0 && lone >= std::ranges::count(text, '\n') &&
         (text.find('#') != std::string_view::npos || text.find("//") != std::string_view::npos);
}

bool is_binary(std::string_view code) { return code.starts_with(kElfMagic) || code.starts_with(kFatMagic); }

bool is_bitcode(std::string_view code) {
  return code.starts_with("BC\xC0\xDE") || code.starts_with("\xDE\xC0\x17\x0B") ||
         code.starts_with("\xED\x43\x4E\x7F");
}

bool is_linked_cubin(std::string_view code) {
  return code.starts_with(kElfMagic) && header_of<Elf64_Ehdr>(code).e_type == ET_EXEC;
}

std::string truncation_of(std::string_view code) {
  if (code.empty()) return "is empty";
  const auto truncated = [&](const auto&... why) {
    return cat("is truncated: it ends after ", code.size(), " bytes, ", why...);
  };
  if (kElfMagic.starts_with(code) || kFatMagic.starts_with(code)) return truncated("within its header");
  if (!is_binary(code)) return {};
  const std::uint64_t extent = extent_of(code);
  if (extent > code.size()) return truncated("and its header calls for at least ", extent);
  const std::string_view rest = code.substr(extent);
  // A lone NUL is what a program adds that takes the code for a C string.
  const bool cut_in_mark = rest.size() > 1 && kPtxMark.starts_with(rest);
  const bool cut_in_ptx = without_ptx(code).size() < code.size() && ptx_of_binary(code).empty();
  return cut_in_mark || cut_in_ptx ? truncated("within the PTX that follows it") : "";
}

int arch_of_cubin(std::string_view code) {
  if (!code.starts_with(kElfMagic)) return 0;
  const auto header = header_of<Elf64_Ehdr>(code);
  const int abi = header.e_ident[EI_ABIVERSION];
  if (header.e_machine != EM_CUDA || abi > 8) return 0;
  return static_cast<int>((abi == 8 ? header.e_flags >> 8 : header.e_flags) & 0xFF);
}

int arch_number(std::string_view arch) { return number_after(arch, '_'); }

std::string with_ptx(std::string_view binary, std::string_view ptx) {
  return cat(binary, kPtxMark, ptx, "\0"sv);
}

std::string_view without_ptx(std::string_view binary) {
  return binary.substr(0, binary.find(kPtxMark, extent_of(binary)));
}

std::string_view ptx_of_binary(std::string_view binary) {
  const std::size_t start = without_ptx(binary).size() + kPtxMark.size();
  const std::size_t end = binary.find('\0', start);
  return end == std::string_view::npos ? "" : binary.substr(start, end - start);
}

PtxHeader header_of_ptx(std::string_view ptx) {
  Tokens tokens(ptx);
  if (tokens.next() != ".version") return {};
  const std::string version = cat(" ", tokens.next());
  PtxHeader header{.version = number_after(version, ' ') * 10 + number_after(version, '.')};
  if (tokens.next() != ".target") return header;
  const std::string_view target = tokens.next();
  header.arch = arch_number(target);
  if (target.ends_with('a') || target.ends_with('f')) header.arch_suffix = target.back();
  while (tokens.next() == ",") header.has_debug_info |= tokens.next() == "debug";
  return header;
}

// CUDA 12.6 has the PTX of 12.5, and there is no CUDA 12.7.
int latest_ptx_version(int cuda_major, int cuda_minor) {
  return (cuda_major - 4) * 10 + cuda_minor - (cuda_major == 12 && cuda_minor > 5 ? 1 : 0);
}

}  // namespace tenure::detail
