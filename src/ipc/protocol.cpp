#include "ipc/protocol.hpp"

#include <cstring>

#include "base/text.hpp"
#include "platform/random.hpp"
#include "tenure/device.hpp"

namespace tenure::detail {
namespace {

constexpr std::string_view kMagic = "tenure";
// Raise the version with any change to a descriptor or to a message. The magic and the version never move.
constexpr unsigned char kVersion = 1;
constexpr std::size_t kHeaderSize = kMagic.size() + 1;
constexpr std::size_t kCheckedSize = kHeaderSize + sizeof(Name);

static_assert(std::has_unique_object_representations_v<Name> &&
              std::has_unique_object_representations_v<Reply>);

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// This is FNV-1a, which detects accidental damage only. The secret token controls access.
std::uint64_t checksum(std::string_view bytes) {
  std::uint64_t sum = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) sum = (sum ^ byte) * 0x100000001b3;
  return sum;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... reason) {
  throw std::invalid_argument(cat("this descriptor ", reason...));
}

}  // namespace

Token random_token() {
  Token token{};
  fill_random(token);
  return token;
}

std::string to_hex(const Token& token) {
  std::string text;
  for (const unsigned byte : token) text += hex(0x100 + byte).substr(3);
  return text;
}

const char* noun_of(Shared kind) {
  return std::array{"buffer", "event", "pool", "allocation handle"}.at(static_cast<std::size_t>(kind));
}

std::string encode(const Name& name) {
  const std::string bytes = cat(kMagic, bytes_of(kVersion), bytes_of(name));
  return cat(bytes, bytes_of(checksum(bytes)));
}

Name decode(std::string_view bytes, Shared kind) {
  constexpr std::size_t kSize = kCheckedSize + sizeof(std::uint64_t);
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) refuse("was not made by Tenure");
  if (bytes.size() >= kHeaderSize) {
    const unsigned version = static_cast<unsigned char>(bytes[kMagic.size()]);
    if (version != kVersion) {
      refuse("has format version ", version, ", and this Tenure reads version ", unsigned{kVersion},
             ". Run the same release in both processes");
    }
  }
  if (bytes.size() != kSize) {
    refuse(bytes.size() < kSize ? "is truncated" : "is too long", ": it has ", bytes.size(), " bytes, not ",
           kSize);
  }
  if (bytes.substr(kCheckedSize) != bytes_of(checksum(bytes.substr(0, kCheckedSize)))) refuse("is damaged");
  Name name;
  std::memcpy(&name, bytes.data() + kHeaderSize, sizeof(name));
  if (name.kind != kind) refuse("names a shared ", noun_of(name.kind), ", not a shared ", noun_of(kind));
  return name;
}

PortableLocation::PortableLocation(CUmemLocation location) : type_(location.type), id_(location.id) {
  if (on_device()) Device(location.id).uuid().copy(device_uuid_.data(), device_uuid_.size() - 1);
}

CUmemLocation PortableLocation::here() const {
  if (!on_device()) return {type_, id_};
  const std::string_view uuid(device_uuid_.data(), strnlen(device_uuid_.data(), device_uuid_.size()));
  return {CU_MEM_LOCATION_TYPE_DEVICE, Device::from_uuid(uuid).device_id()};
}

}  // namespace tenure::detail
