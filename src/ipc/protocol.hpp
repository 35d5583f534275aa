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

// The contents of a descriptor.
struct Name {
  Shared kind = Shared::buffer;
  Token lender{};
  Token object{};
  std::uint64_t ticket = 0;  // Zero means that there is no ticket.
  std::uint64_t offset = 0;  // Where a buffer starts in its allocation.
  std::uint64_t size = 0;    // A buffer's size in bytes.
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
  // Returns the location with this process's device number. Throws if this process does not see the device.
  CUmemLocation here() const;

 private:
  // This is not a CUmemLocation, because that struct's members change from one cuda.h to the next.
  CUmemLocationType type_{};
  int id_ = 0;
  std::array<char, 48> device_uuid_{};
};

// What an importer needs to map an object. For a pool or a buffer, the pool's file descriptor is sent with
// it.
struct Terms {
  PortableLocation place;
  Token pool{};  // The pool's UUID, or zeros if it has none.
  std::uint64_t size = 0;
  CUmemPoolPtrExportData pointer{};
  CUipcEventHandle event{};
  std::uint64_t blocking_sync = 0;
};

struct Query {
  enum class Verb : std::uint64_t { lease, give_back, issue_ticket };

  Verb verb = Verb::lease;
  std::uint64_t number = 0;  // The importer chooses it. It identifies the reply and the lease.
  Name name;
};

// The exporter replies to every query but a give_back.
struct Reply {
  std::uint64_t number = 0;
  std::uint64_t granted = 0;
  std::uint64_t ticket = 0;
  Terms terms;
};

}  // namespace tenure::detail
