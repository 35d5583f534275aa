#include "bindings/memory/bulk_transfers.hpp"

#include <vector>

#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/interop/operands.hpp"
#include "bindings/memory/location.hpp"
#include "tenure/batch.hpp"

namespace tenure::python {
namespace {

inline constexpr auto kOperandsName = nb::detail::const_name("collections.abc.Sequence[object]");
inline constexpr auto kBuffersName = nb::detail::const_name("collections.abc.Sequence[Buffer]");
inline constexpr auto kLocationsName =
    nb::detail::const_name("Device | tenure.Host | collections.abc.Sequence[Device | tenure.Host]");
inline constexpr auto kEachOptionsName =
    nb::detail::const_name("tenure.utils.CopyOptions | collections.abc.Sequence[tenure.utils.CopyOptions]");

bool is_copy_options(nb::handle value) {
  return nb::isinstance(value, import_from("tenure._memory_options", "CopyOptions"));
}

CopyOptions to_copy_options(nb::handle value) {
  if (!is_copy_options(value)) throw_wrong_type("options", "CopyOptions", value);
  return {.src_access_order =
              to_enum<MemcpySrcAccessOrder>(value.attr("src_access_order"), "MemcpySrcAccessOrder"),
          .src_location_hint = to_optional_location(value.attr("src_location_hint"), "src_location_hint"),
          .dst_location_hint = to_optional_location(value.attr("dst_location_hint"), "dst_location_hint"),
          .overlap_mode = to_enum<MemcpyOverlapMode>(value.attr("overlap_mode"), "MemcpyOverlapMode")};
}

// Converts each item of a Sequence. A buffer or an array can be indexed too, but is refused.
template <class Convert>
auto each(nb::handle values, const char* what, Convert convert) {
  const bool is_sequence = PyList_Check(values.ptr()) || PyTuple_Check(values.ptr()) ||
                           nb::isinstance(values, import_from("collections.abc", "Sequence"));
  if (!is_sequence) throw_wrong_type(what, "a sequence", values);
  std::vector<decltype(convert(values))> result;
  for (const nb::handle value : values) result.push_back(convert(value));
  return result;
}

// Checks the length here, because the runtime would apply a single item to the whole batch.
template <class Convert>
auto one_for_each(nb::handle values, std::size_t count, const char* what, Convert convert) {
  auto result = each(values, what, convert);
  if (result.size() != count) {
    throw std::invalid_argument(
        cat("the length of ", what, " is ", result.size(), ", and that of the batch ", count));
  }
  return result;
}

std::vector<Buffer> to_buffers(Raw<kBuffersName> values) {
  return each(values.object, "buffers",
              [](nb::handle value) { return expect<Buffer>(value, "each of buffers", "a Buffer"); });
}

void copy_all(StreamLike stream, Raw<kOperandsName> srcs, Raw<kOperandsName> dsts,
              Raw<kEachOptionsName> given) {
  const StreamArgument target(stream);
  Operands operands(target);
  const auto sources =
      each(srcs.object, "srcs", [&](nb::handle value) { return operands.source(value, "each of srcs"); });
  const auto destinations = each(
      dsts.object, "dsts", [&](nb::handle value) { return operands.destination(value, "each of dsts"); });
  std::vector<CopyOptions> options;
  if (!given.is_none()) {
    options = is_copy_options(given.object)
                  ? std::vector{to_copy_options(given.object)}
                  : one_for_each(given.object, sources.size(), "options", to_copy_options);
  }
  copy_batch(target, sources, destinations, options);
}

template <auto Batch>
void move_all(StreamLike stream, Raw<kBuffersName> given, Raw<kLocationsName> where) {
  if (where.is_none())
    throw std::invalid_argument("a location is required: a Device or a Host, or one for each buffer");
  const auto convert = [](nb::handle value) { return to_location(value, "each of locations"); };
  const std::vector<Buffer> buffers = to_buffers(given);
  const auto locations = is_location(where.object)
                             ? std::vector{convert(where.object)}
                             : one_for_each(where.object, buffers.size(), "locations", convert);
  Batch(StreamArgument(stream), buffers, locations);
}

}  // namespace

void copy(const Buffer& source, const Buffer& destination, const Stream& stream, CopyOptionsLike options) {
  if (options.is_none()) return destination.copy_from(source, stream);
  destination.copy_from(source, stream, to_copy_options(options.object));
}

void bind_batch(nb::module_& module) {
  module
      .def("copy_batch", copy_all, "stream"_a, "srcs"_a, "dsts"_a, nb::kw_only(),
           "options"_a.none() = nb::none(),
           "Queue a copy from each buffer or dense array of ``srcs`` to its partner in ``dsts``, in one "
           "call.\n\n"
           "The copies run in any order, so no destination may overlap a source. A batch cannot be\n"
           "captured, nor go to the legacy default stream.")
      .def("prefetch_batch", move_all<prefetch_batch>, "stream"_a, "buffers"_a, "locations"_a.none(),
           "Queue a move of managed buffers to one location, or each to its own.")
      .def(
          "discard_batch",
          [](StreamLike stream, Raw<kBuffersName> buffers) {
            discard_batch(StreamArgument(stream), to_buffers(buffers));
          },
          "stream"_a, "buffers"_a, "Give up the contents of managed buffers, in the order of ``stream``.")
      .def("discard_prefetch_batch", move_all<discard_prefetch_batch>, "stream"_a, "buffers"_a,
           "locations"_a.none(),
           "Give up the contents of managed buffers, and put fresh pages at one location, or each at its "
           "own.");
}

}  // namespace tenure::python
