#include "code/debug_info.hpp"

#include <charconv>
#include <cstdint>
#include <optional>

#include "code/ptx_tokens.hpp"

namespace tenure::detail {
namespace {

using Number = std::uint64_t;

// These are DWARF's numbers for tags, attributes and forms.
constexpr Number kFormalParameter = 0x05, kPointerType = 0x0f, kTypedef = 0x16, kConstType = 0x26,
                 kSubprogram = 0x2e, kVolatileType = 0x35, kRestrictType = 0x37;
constexpr Number kName = 0x03, kType = 0x49, kLinkageName = 0x6e, kMipsLinkageName = 0x2007;
constexpr Number kString = 0x08, kSectionReference = 0x10;

Number number_in(std::string_view token) {
  const bool is_hex = token.starts_with("0x");
  Number number = 0;
  std::from_chars(token.data() + (is_hex ? 2 : 0), token.data() + token.size(), number, is_hex ? 16 : 10);
  return number;
}

// Assembles a section's data directives. A label counts as zero, which is right for a section's own name.
std::string assemble(Tokens& tokens) {
  std::string bytes;
  std::size_t width = 0;
  for (auto token = tokens.next(); !token.empty() && token != "}"; token = tokens.next()) {
    if (token == ".b8" || token == ".b16" || token == ".b32" || token == ".b64") {
      width = number_in(token.substr(2)) / 8;
    } else if (token == "+" && bytes.size() >= width) {
      bytes.resize(bytes.size() - width);
    } else if (token != ",") {
      continue;
    }
    const Number value = number_in(tokens.next());
    bytes.append(reinterpret_cast<const char*>(&value), width);
  }
  return bytes;
}

// Reads zeros beyond the end.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  std::size_t offset() const { return offset_; }
  bool at_end() const { return offset_ == bytes_.size(); }
  std::string_view take(std::size_t size) {
    const std::string_view taken = bytes_.substr(offset_, size);
    offset_ += taken.size();
    return taken;
  }
  Number fixed(std::size_t size) {
    Number number = 0;
    take(size).copy(reinterpret_cast<char*>(&number), sizeof(number));
    return number;
  }
  Number leb128() {
    Number number = 0;
    for (unsigned shift = 0;; shift += 7) {
      const Number byte = fixed(1);
      if (shift < 64) number |= (byte & 0x7f) << shift;
      if (byte < 0x80) return number;
    }
  }
  std::string_view text() {
    const std::string_view taken = take(bytes_.find('\0', offset_) - offset_);
    take(1);
    return taken;
  }
  // Reads an attribute that is not a string. Returns nothing for a form that DWARF 2 does not have.
  std::optional<Number> value(Number form) {
    switch (form) {
      case 0x0b:
      case 0x0c:
      case 0x11: return fixed(1);
      case 0x05:
      case 0x12: return fixed(2);
      case 0x06:
      case 0x0e:
      case 0x13:
      case kSectionReference: return fixed(4);
      case 0x01:
      case 0x07:
      case 0x14: return fixed(8);
      case 0x0d:
      case 0x0f:
      case 0x15: return leb128();
      case 0x0a: return take(fixed(1)).size();
      case 0x03: return take(fixed(2)).size();
      case 0x04: return take(fixed(4)).size();
      case 0x09: return take(leb128()).size();
      default: return std::nullopt;
    }
  }

 private:
  std::string_view bytes_;
  std::size_t offset_ = 0;
};

struct Abbreviation {
  Number tag = 0;
  bool has_children = false;
  std::vector<std::pair<Number, Number>> attributes;  // Each with its form.
};
using Abbreviations = std::unordered_map<Number, Abbreviation>;

Abbreviations read_abbreviations(Reader reader) {
  Abbreviations abbreviations;
  while (const Number code = reader.leb128()) {
    Abbreviation& abbreviation = abbreviations[code];
    abbreviation.tag = reader.leb128();
    abbreviation.has_children = reader.fixed(1) != 0;
    while (const Number attribute = reader.leb128())
      abbreviation.attributes.emplace_back(attribute, reader.leb128());
    reader.leb128();
  }
  return abbreviations;
}

struct Entry {
  Number tag = 0;
  Number type = 0;  // The offset of its type's entry.
  std::string_view symbol;
  std::vector<Number> parameter_types;
};
using Entries = std::unordered_map<Number, Entry>;  // By their offsets in the section.

// Returns false if the rest of the section cannot be followed.
bool read_unit(Reader& reader, const Abbreviations& abbreviations, Entries& entries) {
  const std::size_t start = reader.offset();
  const std::size_t end = start + 4 + reader.fixed(4);
  reader.take(7);  // The version, the offset of the abbreviations and the size of an address.
  std::vector<Entry*> parents;
  while (reader.offset() < end && !reader.at_end()) {
    const std::size_t offset = reader.offset();
    const Number code = reader.leb128();
    if (code == 0) {
      if (!parents.empty()) parents.pop_back();
      continue;
    }
    const auto abbreviation = abbreviations.find(code);
    if (abbreviation == abbreviations.end()) return false;
    Entry& entry = entries[offset];
    entry.tag = abbreviation->second.tag;
    for (const auto& [attribute, form] : abbreviation->second.attributes) {
      if (form == kString) {
        const std::string_view text = reader.text();
        if (attribute == kLinkageName || attribute == kMipsLinkageName ||
            (attribute == kName && entry.symbol.empty()))
          entry.symbol = text;
        continue;
      }
      const auto value = reader.value(form);
      if (!value) return false;
      if (attribute == kType) entry.type = *value + (form == kSectionReference ? 0 : start);
    }
    if (entry.tag == kFormalParameter && !parents.empty())
      parents.back()->parameter_types.push_back(entry.type);
    if (abbreviation->second.has_children) parents.push_back(&entry);
  }
  return true;
}

bool is_pointer(const Entries& entries, Number type) {
  // The limit ends a cycle in damaged data.
  for (int step = 0; step < 64 && entries.contains(type); ++step) {
    const Entry& entry = entries.at(type);
    if (entry.tag != kTypedef && entry.tag != kConstType && entry.tag != kVolatileType &&
        entry.tag != kRestrictType)
      return entry.tag == kPointerType;
    type = entry.type;
  }
  return false;
}

void read_info(std::string_view info, const Abbreviations& abbreviations, PointerParameters& functions) {
  Entries entries;
  Reader reader(info);
  while (!reader.at_end() && read_unit(reader, abbreviations, entries)) continue;
  for (const auto& [offset, entry] : entries) {
    if (entry.tag != kSubprogram || entry.parameter_types.empty()) continue;
    std::vector<bool> pointers;
    pointers.reserve(entry.parameter_types.size());
    for (const Number type : entry.parameter_types) pointers.push_back(is_pointer(entries, type));
    functions.try_emplace(std::string(entry.symbol), std::move(pointers));
  }
}

}  // namespace

PointerParameters pointers_in_debug_info(std::string_view ptx) {
  PointerParameters functions;
  if (ptx.find(".debug_info") == std::string_view::npos) return functions;
  // Linked code has a pair of these sections for each of its modules.
  std::string abbreviations;
  std::string info;
  Tokens tokens(ptx);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != ".section") continue;
    token = tokens.next();
    if (token == ".debug_abbrev") abbreviations = assemble(tokens);
    if (token == ".debug_info") info = assemble(tokens);
    if (abbreviations.empty() || info.empty()) continue;
    read_info(info, read_abbreviations(Reader(abbreviations)), functions);
    abbreviations.clear();
    info.clear();
  }
  return functions;
}

}  // namespace tenure::detail
