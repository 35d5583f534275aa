// Note [Sharing]
// The driver lets an exporter free memory that an importer still uses. So an exporter lends what it shares:
// an importer asks for it over a unix socket, and the exporter holds it until the importer gives it back or
// is gone. A descriptor carries none of the driver's data, only the socket's name and a secret token, so
// there is no way to the memory but through a lease.
//
// Serialized bytes may be on their way when the exporter drops the object, so they carry a ticket as well: a
// hold that the first lease takes over.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "driver/api.hpp"

namespace tenure::detail {

using Token = std::array<std::uint8_t, 16>;
Token random_token();
std::string to_hex(const Token& token);

enum class Shared : std::uint64_t { buffer, event, pool, pool_file };
const char* noun_of(Shared kind);

// What a descriptor says.
struct Name {
  Shared kind = Shared::buffer;
  Token lender{};
  Token object{};
  std::uint64_t ticket = 0;  // Zero for none.
  std::uint64_t offset = 0;  // These two are a buffer's place in its allocation.
  std::uint64_t size = 0;
};

std::string encode(const Name& name);
// Throws std::invalid_argument unless the bytes are whole, of this version and of that kind.
Name decode(std::string_view bytes, Shared kind);

// A location that means the same in every process, whatever numbers their devices have.
class PortableLocation {
 public:
  PortableLocation() = default;
  explicit PortableLocation(CUmemLocation location);

  bool on_device() const noexcept { return type_ == CU_MEM_LOCATION_TYPE_DEVICE; }
  // Throws if this process does not see the device.
  CUmemLocation here() const;

 private:
  // Not a CUmemLocation, whose members change from one cuda.h to the next.
  CUmemLocationType type_{};
  int id_ = 0;
  std::array<char, 48> device_uuid_{};
};

// What an importer is told. The file descriptor of a pool, or of a buffer's pool, comes with it.
struct Terms {
  PortableLocation place;
  Token pool{};  // Its UUID, or zeros.
  std::uint64_t size = 0;
  CUmemPoolPtrExportData pointer{};
  CUipcEventHandle event{};
  std::uint64_t blocking_sync = 0;
};

struct Query {
  enum class Verb : std::uint64_t { lease, give_back, issue_ticket };

  Verb verb = Verb::lease;
  std::uint64_t number = 0;  // The importer's, for the reply and the lease.
  Name name;
};

// None follows a give_back.
struct Reply {
  std::uint64_t number = 0;
  std::uint64_t granted = 0;
  std::uint64_t ticket = 0;
  Terms terms;
};

}  // namespace tenure::detail
